package progress

import "sync/atomic"

// gatherer lets the short writes of many goroutines leave in one message. A flush
// is put off only while a goroutine that is runnable is sure to make up for it.
type gatherer struct {
	// pollerYielded is set while the poller of a crowded shard has yielded to other goroutines.
	pollerYielded bool

	resuming atomic.Int32 // goroutines that have been unparked, and have yet to run
	owed     atomic.Bool  // The last of them has to take the lock.
	putOff   int          // the writes since the last flush that have relied on them
}

// Gather reports whether a short write may be left for a flush that is to come.
func (s *Shard) Gather() bool {
	s.putOff++
	return s.gathering()
}

// gathering reports whether the shard's pending work may be left for another goroutine.
func (s *Shard) gathering() bool {
	if s.pollerYielded {
		return true
	}
	if s.putOff == 0 || s.putOff >= gatherWrites || s.resuming.Load() == 0 || !s.worthPollingForCrowd(s.polledAt) {
		return false
	}
	s.owed.Store(true)
	return s.resuming.Load() > 0 // The last may have resumed before it could see that.
}

// resumed follows a park, without the lock.
func (s *Shard) resumed(w *Waiter) {
	if !w.counted {
		return
	}
	w.counted = false
	if s.resuming.Add(-1) == 0 && s.owed.Swap(false) {
		s.Lock()
		s.Unlock() //nolint:staticcheck // It does the work that was left.
	}
}
