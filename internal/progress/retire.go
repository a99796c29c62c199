package progress

import "time"

// retirement closes a shard that has been empty for a while. The shard's lock guards it.
type retirement struct {
	retireAt Time
	// hurried is set while somebody waits for the shard to retire. It is closed
	// when the shard has closed, or has turned out to be in use.
	hurried chan struct{}
	closed  bool
}

// Unreserve gives up a reservation that no member has taken. The lock must be held.
func (s *Shard) Unreserve() {
	if s.active == 0 {
		s.scheduleDormancy()
	}
	switch last := s.group.release(s); {
	case !last:
	case s.group.reusable && s.hurried == nil:
		s.scheduleRetire(retireDelay)
	default:
		s.scheduleRetire(0)
	}
}

func (s *Shard) scheduleRetire(delay time.Duration) {
	s.retireAt = s.clock() + delay
	s.schedule(s.retireAt)
}

// hurry returns nil unless the shard is about to retire.
func (s *Shard) hurry() <-chan struct{} {
	s.Lock()
	defer s.Unlock()
	if s.closed || s.retireAt == Never && s.mode != retired {
		return nil
	}
	if s.hurried == nil {
		s.hurried = make(chan struct{})
		s.scheduleRetire(0)
	}
	return s.hurried
}

func (s *Shard) endHurry() {
	if s.hurried != nil {
		close(s.hurried)
		s.hurried = nil
	}
}

func (s *Shard) inUse() bool {
	buffers, _ := s.pool.Count()
	return buffers > 0 || s.stocking || s.mode == callerPolls
}

// retire marks the shard for closing, if it is still empty.
func (s *Shard) retire() {
	s.retireAt = Never
	switch {
	case s.mode == retired:
	case !s.inUse() && s.group.remove(s):
		s.mode = retired
	case s.inUse() && len(s.byEndpoint) == 0:
		s.scheduleRetire(dormantDelay) // A reader is still copying from a loan.
		s.endHurry()
	default:
		s.endHurry()
	}
}

// close frees a retired shard. Its lock lives on for the streams that had it.
func (s *Shard) close() {
	s.pool.Flush()
	s.queues.Close()
	s.set.remove(s)
	s.closed = true
	s.endHurry()
}
