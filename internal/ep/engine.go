package ep

import (
	"runtime"
	"time"
)

const (
	// After a caller has polled for itself, the progress goroutine stays out of
	// the way for a lease, if nobody depends on it meanwhile. Callers that keep
	// polling renew it, so that it is not woken only to be sent back to sleep.
	lease = 10 * time.Millisecond

	// A shard counts as loaded for crowdRounds after a round with frames for
	// several links. Then writes of up to gatherSize wait for its next round.
	crowdRounds = 8
	gatherSize  = 8 << 10

	// eventsEvery is how often a shard that never gets as far as sleeping looks
	// for connection events.
	eventsEvery = time.Millisecond

	// No event says when a provider that refused an operation will take it,
	// so the shard polls, ever more slowly.
	firstRetry, lastRetry = 50 * time.Microsecond, 20 * time.Millisecond
)

// engine is the state of a shard's progress goroutine.
//
// Whenever the lock is free and a goroutine is parked or a channel is needy,
// one of these holds: a caller is spinning, the progress goroutine is running
// or about to, or the domain is armed with no work left over.
type engine struct {
	parked int // goroutines asleep in wait
	needy  int // channels that wait for the peer or the provider

	spinner
	stepping  bool          // the progress goroutine is at work, though it may not hold the lock
	gathering bool          // it is runnable, and will flush what is written meanwhile
	served    *Link         // the last to get a frame in this round
	lull      time.Duration // that it then polls through: the last waiter's short spin
	crowd     int           // rounds for which the shard still counts as loaded
	armed     bool
	unsettled bool // there may be work that no wake-up announces
	alarm     Time
	retry     time.Duration
	retired   bool
}

// run is the progress goroutine.
func (s *shard) run() {
	for step := s.step; ; s.domain.Sleep(step) {
		s.mu.Lock()
		retired := s.retired
		s.setAlarm(never)
		s.mu.Unlock()
		if retired {
			s.close()
			return
		}
	}
}

// step works until the shard is idle. It reports whether the shard has retired.
func (s *shard) step() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counters.Wakeups++
	s.stepping, s.eventsAt = true, s.clock()      // It asks for them on its way back to sleep.
	s.eventsDue = s.eventsDue || s.provider.local // Its only wake-up is the bell.
	for round := 0; !s.retired && s.work(); round++ {
		// Let in whoever wants the lock and, under load, the goroutines that it
		// has woken. Their short writes then go out together on the next round.
		yield := s.gathering || round > 3
		idle := s.gathering && s.served == nil
		s.mu.Unlock()
		if idle {
			yieldThread()
		}
		if yield {
			runtime.Gosched()
		}
		s.mu.Lock()
		s.gathering = false
	}
	s.stepping = false

	next := s.due
	if s.spinning {
		next = min(next, s.clock()+lease)
	} else if !s.armed {
		next = min(next, s.spunAt+lease)
	}
	if !s.mustRetry() {
		s.retry = 0
	} else {
		s.retry = min(max(2*s.retry, firstRetry), lastRetry)
		next = min(next, s.clock()+s.retry)
	}
	s.setAlarm(next)
	return s.retired
}

// work does one round of the progress goroutine's job, and reports whether
// it may not sleep yet.
func (s *shard) work() bool {
	now := s.clock()
	if now >= s.due {
		if s.tick(now); s.retired {
			return false
		}
	}
	if s.spinning || !s.armed && now < s.spunAt+lease && !s.depended() {
		s.readEvents()
		s.flushTouched()
		s.reap()
		return !s.spinning && s.depended()
	}
	s.served = nil
	s.catchUpOnEvents(now)
	s.progress()
	if s.gathering = s.loaded(now); s.gathering || s.unsettled {
		if s.gathering && s.armed && s.provider.local { // There it is free, and spares the peer a ring.
			s.armed = false
			s.domain.Disarm()
		}
		return true
	}
	// Providers do a bounded amount of work in a call, and may leave their
	// descriptor readable with no new edge to come: so ask that too.
	idle := s.arm()
	work, events := s.domain.Ready()
	s.eventsDue = s.eventsDue || events || !idle
	return work || !idle
}

// catchUpOnEvents comes before a poll, which then settles what it stirs up.
func (s *shard) catchUpOnEvents(now Time) {
	if now-s.eventsAt > eventsEvery {
		s.readEvents()
	}
}

// noteDelivery counts toward loaded.
func (s *shard) noteDelivery(l *Link) {
	if s.served != nil && s.served != l {
		s.crowd = crowdRounds
	}
	s.served = l
}

// loaded reports whether the last round served one of many connections at
// work, and not a conversation in which each message waits for the last.
// Such a shard also polls through a lull, as a lone caller would.
func (s *shard) loaded(now Time) bool {
	if s.crowd == 0 {
		return false
	}
	if s.served == nil {
		return now-s.polledAt < s.lull
	}
	s.crowd--
	return true
}

func (s *shard) depended() bool { return s.parked > 0 || s.needy > 0 }

func (s *shard) mustRetry() bool {
	return len(s.refused) > 0 || s.expecting != nil && s.expecting()
}

func (s *shard) arm() bool {
	s.counters.Calls++
	s.armed, s.unsettled = true, false
	return s.domain.Arm()
}

func (s *shard) setAlarm(at Time) {
	if at == s.alarm {
		return
	}
	if s.alarm = at; at == never {
		s.domain.SetAlarm(time.Time{})
	} else {
		s.domain.SetAlarm(epoch.Add(at))
	}
}

// unlock releases the lock for a goroutine other than the progress goroutine,
// which it wakes or arms if there is something left for it to do.
func (s *shard) unlock() {
	if !s.retired {
		s.handOver()
	}
	s.mu.Unlock()
}

func (s *shard) handOver() {
	if s.gathering { // The progress goroutine is about to do all of this.
		return
	}
	s.flushTouched()
	s.reap()
	if s.stepping {
		return
	}
	if s.spinning { // The spinner comes here when it stops.
		s.wakeBy(s.due)
		return
	}
	// A send's completion is often there already, and a poll is far cheaper
	// than waking a thread for it.
	for i := 0; s.unsettled && (s.armed || s.needy > 0) && i < 2; i++ {
		s.progress()
	}
	switch {
	case s.mustRetry() && s.retry == 0, s.armed && s.unsettled:
		s.wakeBy(0)
	case s.armed:
	case !s.depended():
		s.wakeBy(s.spunAt + lease)
	case !s.arm():
		s.wakeBy(0)
	}
	s.wakeBy(s.due)
}

func (s *shard) wakeBy(at Time) {
	if at < s.alarm {
		s.setAlarm(at)
	}
}
