package progress

// A shard that is kept only for later dials does without its goroutine, since programs
// check that none is left after their last Close. One that is empty closes.

// SetActive records whether the member needs its completions and events at once,
// as a new one does. Otherwise it may wait for seconds.
func (sl *Slot) SetActive(active bool) {
	s := sl.shard
	setCounted(&sl.active, &s.active, active)
	if s.active == 0 {
		s.idle.Within(idleDelay)
		return
	}
	s.idle.Stop()
	if s.idleSince = 0; s.sleeper.revive() {
		go s.run()
	}
}

// Unreserve gives up a reservation that no member has taken. The lock must be held.
func (s *Shard) Unreserve() {
	switch last := s.group.release(s); {
	case last && !s.group.reusable:
		s.idle.By(s.Now())
	case s.active == 0:
		s.idle.Within(idleDelay)
	}
}

func (s *Shard) onIdle() {
	if s.idleSince = s.Now(); !s.retire() && s.inUse() && len(s.byEndpoint) == 0 {
		s.idle.Within(idleDelay) // A reader is still copying from a loan.
	}
}

func (s *Shard) inUse() bool {
	buffers, _ := s.pool.Count()
	return buffers > 0 || s.pool.Stocking() || s.poller.active
}

// retire marks the shard for closing if it is empty, and reports whether it is so marked.
func (s *Shard) retire() bool {
	s.retired = s.retired || !s.inUse() && s.group.remove(s)
	return s.retired
}

// rest sets the alarm, and says whether the goroutine is to wait for it.
func (s *Shard) rest(until, now Time) outcome {
	if s.idleSince == 0 || !s.armed {
		s.sleeper.sleep(until, now)
		return sleep
	}
	// A peer may have hung up, or want buffers back. The longer nothing has happened, the less likely that is.
	s.sleeper.goDormant(min(until, now+max(firstLook, now-s.idleSince)), s.revive)
	return exit
}

// CatchUp reads the events that a dormant shard has missed. It must come before
// a send, because Soft-iWARP corrupts libfabric's lists when one is posted on a
// connection that has ended. It takes the lock.
func (s *Shard) CatchUp() {
	s.Lock()
	dormant := s.sleeper.dormant != nil
	if dormant {
		s.ReadEventsSoon()
	}
	s.FlushAndUnlock()
	if dormant {
		s.DoChores()
	}
}

func (s *Shard) revive() {
	s.CatchUp()
	s.Lock()
	wasDormant := s.sleeper.revive()
	s.Unlock()
	if wasDormant {
		s.run()
	}
}

// close frees a retired shard. Its lock lives on for the streams that had it.
func (s *Shard) close() {
	s.DoChores() // Whoever has the turn may still be reading events.
	s.pool.Flush()
	s.Lock()
	defer s.Unlock()
	s.queues.Close()
	s.set.remove(s)
	s.closed = true
	close(s.gone)
}
