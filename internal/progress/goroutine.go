package progress

// An outcome says what the shard's goroutine does after a step.
type outcome uint8

const (
	sleep outcome = iota
	closeShard
	exit // The shard is dormant, and may have another goroutine by now.
)

// run is the shard's goroutine. It runs the timers, and takes the completions that no caller polls for.
func (s *Shard) run() {
	var next outcome
	step := func() bool {
		next = s.step()
		return next != sleep
	}
	for {
		s.queues.Sleep(step)
		if next == exit {
			return
		}
		if next == closeShard {
			s.close()
			return
		}
		s.Lock()
		s.sleeper.wake()
		s.sleeper.setAlarm(Never)
		s.Unlock()
	}
}

// step follows each wake-up, and works until the shard is idle or a caller polls it.
func (s *Shard) step() outcome {
	s.Lock()
	defer s.Unlock()
	s.counters[Wakeups]++
	s.sleeper.wake()
	if s.provider.WakesByEvent {
		s.ReadEventsSoon()
	}
	for now := s.Now(); !s.retired; now = s.Now() {
		s.timers.run(now)
		s.work(now)
		retryAt := s.sleeper.nextRetry(!s.poller.active && s.mustRetry(), now)
		if next := s.nextWork(); next > now && !s.retired && !s.poller.dialed {
			return s.rest(min(next, retryAt), now)
		}
		limit := s.poller.takeDials()
		s.Unlock() // Even with nothing to poll for, this lets others in.
		if limit > 0 {
			s.pollFor(nil, now+leaseTime, forDials, limit)
		}
		s.Lock()
		s.catchUpOnEvents(now)
	}
	return closeShard
}

// work does one round of the goroutine's job.
func (s *Shard) work(now Time) {
	if s.retired {
		return
	}
	if !s.poller.active && now >= s.poller.lease.end() {
		s.poller.lease.cancel()
		s.pollAt(now)
		if s.pollDue || s.poller.dialed || s.dirty.Len() > 0 || !s.poller.active && !s.arm() {
			return
		}
	}
	// Providers do a bounded amount of work in a call, and may leave their
	// descriptor readable with no new edge to come: so ask that too.
	work, events := s.queues.Ready()
	if s.pollDue = s.pollDue || work; events {
		s.ReadEventsSoon()
	} else if s.armed {
		s.chores.eventsAt = now
	}
	s.settle()
}

// nextWork returns when the shard's goroutine has to run if nothing wakes it. Zero means now.
func (s *Shard) nextWork() Time {
	switch {
	case s.closed:
		return Never
	case s.poller.active:
	case s.retired || s.dirty.Len() > 0 || s.chores.due():
		return 0
	case !s.armed:
		return min(s.timers.next(), s.poller.lease.end())
	case s.pollDue || s.sleeper.retry == 0 && s.mustRetry(): // The goroutine sets the pace of the retries.
		return 0
	}
	return s.timers.next()
}

// mustRetry reports whether something is due that no wake-up will announce.
func (s *Shard) mustRetry() bool {
	return len(s.refused) > 0 || s.expecting != nil && s.expecting()
}

// arm turns wake-ups on, and reports false if there is work already.
func (s *Shard) arm() bool {
	s.countCall()
	s.poller.lease.revoke()
	idle := s.queues.Arm()
	if s.armed, s.pollDue = true, !idle; !idle && !s.provider.SharedMemory && !s.provider.Spec.ThreadSafe {
		s.ReadEventsSoon()
	}
	return idle
}

func (s *Shard) disarm() {
	if s.armed {
		s.armed = false
		s.queues.Disarm()
	}
}
