package progress

// Lock takes the shard's lock.
func (s *Shard) Lock() {
	if before := s.set.runtime.BeforeLock; before != nil {
		before(s)
	}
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
// It may release the lock in between, as [Shard.DoChores] does.
func (s *Shard) FlushAndUnlock() {
	if !s.retired {
		s.settle()
		for i := 0; i < 2 && !s.poller.active && s.poller.lease.end() == 0 && (s.pollDue || !s.armed && !s.arm()); i++ {
			s.Poll()
		}
	}
	s.Unlock()
}

// Unlocked runs f without the lock, which must be held. Anything that the lock
// guards may change meanwhile.
func (s *Shard) Unlocked(f func()) {
	s.Unlock()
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
