package progress

// Lock takes the shard's lock.
func (s *Shard) Lock() {
	if s.runtime.BeforeLock != nil {
		s.runtime.BeforeLock(s)
	}
	if s.mu.TryLock() {
		return
	}
	// A poller retakes the lock at once, and would win every time, unless it knows.
	s.contenders.Add(1)
	s.mu.Lock()
	s.contenders.Add(-1)
}

// Unlock finishes or hands over the work that is pending, and releases the lock.
// It may release the lock in between too, as [Shard.CloseEnded] does.
func (s *Shard) Unlock() {
	s.handOver()
	s.release()
}

// Unlocked runs f without the lock, which must be held. Anything that the lock
// guards may change meanwhile.
func (s *Shard) Unlocked(f func()) {
	s.release()
	f()
	s.Lock()
}

// Pause releases the lock and retakes it. A goroutine that is spinning for it
// gets in, and so does one that has been parked on it for a millisecond.
func (s *Shard) Pause() { s.Unlocked(func() {}) }

// Blocking runs f, a slow call into libfabric, without the lock if the domain
// allows that. The lock must be held, and so must a slot or a reservation.
func (s *Shard) Blocking(f func()) {
	if s.provider.Spec.ThreadSafe {
		s.Unlocked(f)
	} else {
		f()
	}
}

// release releases the lock, and unparks the goroutines that were woken under it.
func (s *Shard) release() {
	w := s.woken
	s.woken = nil
	s.mu.Unlock()
	for w != nil {
		next := w.next
		w.next = nil // Once it runs, it may be woken again.
		w.unpark()
		w = next
	}
}
