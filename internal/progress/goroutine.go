package progress

// An outcome says what the shard's goroutine does after a step.
type outcome uint8

const (
	sleep outcome = iota
	closeShard
	exit // The shard is dormant, and may have another goroutine by now.
)

// run is the shard's goroutine. It runs the timers, and polls when no caller does.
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
		s.Lock()
		if next == closeShard {
			s.close()
			s.release()
			return
		}
		s.setAlarm(Never)
		s.release()
	}
}

// step follows each wake-up, and works until the shard is idle or a caller polls it.
func (s *Shard) step() outcome {
	s.Lock()
	defer s.release()
	s.counters[Wakeups]++
	s.eventsDue = s.eventsDue || s.provider.WakesByEvent
	for round := 1; ; round++ {
		eventsLeft := s.work(round)
		if s.mode == retired {
			return closeShard
		}
		// Whoever set the alarm while work had released the lock is overruled
		// here, so the state has to be judged afresh.
		if next := s.nextWork(); next > 0 && !eventsLeft {
			return s.restUntil(min(next, s.nextRetry()))
		}
		s.betweenRounds(round)
	}
}

// work does one round of the goroutine's job. It reports whether a watched
// descriptor is still readable, which no further wake-up would say.
func (s *Shard) work(round int) (eventsLeft bool) {
	if now := s.clock(); now >= s.due {
		s.tick(now)
	}
	now := s.clock()
	switch {
	case s.mode == retired:
		return false
	case s.mode == callerPolls || s.mode == leased && now < s.leaseEnd():
		// Callers read the completions, but may not get to the events.
		s.ReadEvents()
		_, eventsLeft = s.queues.Ready()
		s.Flush()
		s.CloseEnded()
		return eventsLeft
	}

	s.mode = shardPolls
	if round > 1 { // A wake-up is usually for a message. If not, Ready says so below.
		s.catchUpOnEvents(now)
	}
	s.pollAt(now)
	if s.worthPollingForCrowd(now) && s.spin.due(now, &s.yields) && s.mayPoll(now) {
		s.pollForCrowd(now)
	}
	if s.pollDue || s.dirty.Len() > 0 {
		return false
	}
	// Providers do a bounded amount of work in a call, and may leave their
	// descriptor readable with no new edge to come: so ask that too.
	idle := s.arm()
	work, events := s.queues.Ready()
	s.eventsDue = s.eventsDue || events || !idle
	if !s.eventsDue {
		s.eventsAt = now
	}
	if work || !idle {
		s.mode = shardPolls
	}
	return false
}

// betweenRounds lets others have the lock, and after a few rounds the P. A reader
// that it has woken can then take the polling over.
func (s *Shard) betweenRounds(round int) {
	if s.mode == shardPolls {
		s.mode = leased
		s.demand.forgetCaller()
	}
	start, before := s.clock(), s.flushesAsked
	if round < roundsPerYield && s.contenders.Load() == 0 || s.yields.p.dear(start) {
		s.Pause()
		return
	}
	s.Unlocked(s.runtime.YieldP)
	s.yields.noteP(start, s.clock(), int(s.flushesAsked-before))
}

// nextRetry returns when to poll for something that no wake-up will announce.
func (s *Shard) nextRetry() Time {
	if s.mode == callerPolls || !s.mustRetry() {
		s.retry = 0
		return Never
	}
	s.retry = min(max(2*s.retry, firstRetry), lastRetry)
	return s.clock() + s.retry
}
