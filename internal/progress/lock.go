package progress

// Lock takes the shard's lock. Only the function that has taken it releases it.
func (s *Shard) Lock() {
	if before := s.set.runtime.BeforeLock; before != nil {
		before(s)
	}
	s.LockAtOnce()
}

// LockAtOnce is Lock for a goroutine that has another lock, and that the simulation must not hold up.
func (s *Shard) LockAtOnce() {
	if s.mu.TryLock() {
		return
	}
	// A poller retakes the lock at once, and would win every time, unless it knows.
	s.contenders.Add(1)
	s.mu.Lock()
	s.contenders.Add(-1)
}

// Unlock releases the lock, and unparks the goroutines that were woken under it. Work that is
// pending is left to the shard's goroutine, so whenever the lock is free, somebody will come to it.
func (s *Shard) Unlock() {
	s.sleeper.wakeBy(s.nextWork())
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

// FlushAndUnlock first does the work that is pending, which is far cheaper than waking a thread for it.
func (s *Shard) FlushAndUnlock() {
	if !s.retired {
		s.settle()
		for i := 0; i < 2 && !s.poller.active && s.poller.lease.end() == 0 && (s.pollDue || !s.armed && !s.arm()); i++ {
			s.Poll()
		}
	}
	s.Unlock()
}

// Call runs f, a slow call into libfabric. It takes the lock for that only if the domain needs it.
// The caller must have a slot or a reservation.
func (s *Shard) Call(f func()) {
	if !s.provider.Spec.ThreadSafe {
		s.Lock()
		defer s.Unlock()
	}
	f()
}
