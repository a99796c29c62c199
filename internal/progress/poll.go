package progress

// pollFor has a caller poll until w is woken or polling stops being worth it.
func (s *Shard) pollFor(w *Waiter, now, deadline Time, sp *Spin) {
	s.mode = callerPolls
	s.demand.noteReturn(now)
	s.renewLease(now)
	end := s.poll(sp, now, func(now Time) bool { return deadline != 0 && now >= deadline }, w)
	s.mode = leased
	s.demand.noteLeave(end)
	if w.woken() {
		s.counters[Spins]++
	}
}

// pollForCrowd has the shard's goroutine poll for many waiters, until they fall
// silent or a timer is due.
func (s *Shard) pollForCrowd(now Time) {
	s.poll(&s.spin, now, func(now Time) bool { return now >= s.due || !s.worthPollingForCrowd(now) }, nil)
}

func (s *Shard) worthPollingForCrowd(now Time) bool {
	return s.demand.crowded(now) && !s.yields.p.dear(now)
}

// poll is the polling loop. It goes on until w, if there is one, is woken, until
// over says so, or until sp gives up. It returns the time at which it ended.
func (s *Shard) poll(sp *Spin, start Time, over func(Time) bool, w *Waiter) Time {
	s.disarm()
	r := sp.begin(start, &s.yields, s.demand.crowded(start))
	counted := false
	defer func() {
		if counted {
			s.set.removePoller()
		}
	}()
	for now := start; ; {
		s.catchUpOnEvents(now)
		found := s.pollAt(now) || s.dirty.Len() > 0
		if w != nil && w.woken() {
			r.succeed(now)
			return now
		}
		next := r.next(now, found, s.woken != nil || s.readied || s.contenders.Load() > 0)
		if next == stop || over(now) || now-start >= longRun {
			return now
		}
		if !counted && (next != pollAgain || now-start > freePolling) {
			counted = s.set.addPoller(s.cores)
			if !counted {
				r.fail(now)
				return now
			}
		}
		s.wakeBy(s.due) // The poll may have set a timer.
		end, flushes := s.perform(next, now)
		r.resume(next, now, end, flushes)
		now = end
	}
}

// perform releases the lock for the length of an action. It returns the time
// after it, and how many flushes others have asked for meanwhile.
func (s *Shard) perform(a action, now Time) (end Time, flushes int) {
	before := s.flushesAsked
	s.readied = false
	s.pollerYielded = a == yieldP && s.demand.crowded(now)
	s.release()
	switch a {
	case yieldP:
		s.runtime.YieldP()
	case yieldCPU:
		s.runtime.YieldCPU()
	}
	end = s.clock()
	s.Lock()
	s.pollerYielded = false
	flushes = int(s.flushesAsked - before)
	s.Flush()
	return end, flushes
}

// catchUpOnEvents comes before a poll, which then settles what it stirs up.
func (s *Shard) catchUpOnEvents(now Time) {
	if now-s.eventsAt > eventsEvery {
		s.ReadEvents()
	}
}
