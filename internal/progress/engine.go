package progress

import (
	"runtime"
	"time"
)

// engine is the state of a shard's progress goroutine.
//
// Whenever the lock is free and a goroutine is parked or a member is awaiting,
// one of these holds: a caller is spinning, the progress goroutine is running
// or about to, or the domain is armed with no work left over.
type engine struct {
	parked   int // goroutines asleep in wait
	awaiting int // members that wait for the peer or the provider

	spinner
	stepping  bool          // the progress goroutine is at work, though it may not hold the lock
	gathering bool          // it is runnable, and will flush what is written meanwhile
	served    connection    // the last to get a frame in this round
	patience  time.Duration // how long it polls a loaded shard that has gone silent
	crowd     int           // rounds for which the shard still counts as loaded
	armed     bool
	alarm     Time
	retry     time.Duration
	retired   bool
}

// run is the progress goroutine.
func (s *Shard) run() {
	for step := s.step; ; s.domain.Sleep(step) {
		s.mu.Lock()
		retired := s.retired
		s.setAlarm(Never)
		if retired {
			s.close()
		}
		s.mu.Unlock()
		if retired {
			return
		}
	}
}

// step works until the shard is idle. It reports whether the shard has retired.
func (s *Shard) step() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counters[Wakeups]++
	s.stepping, s.eventsAt = true, s.clock() // It asks for them on its way back to sleep.
	s.eventsDue = s.eventsDue || s.provider.WakesByEvent
	for round := 0; !s.retired && s.work(); round++ {
		// Let in whoever wants the lock and, under load, the goroutines that it
		// has woken. Their short writes then go out together on the next round.
		yield := s.gathering || round > 3
		idle := s.gathering && s.served == connection{}
		s.mu.Unlock()
		if idle {
			YieldThread()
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
func (s *Shard) work() bool {
	now := s.clock()
	if now >= s.due {
		if s.tick(now); s.retired {
			return false
		}
	}
	if s.spinning || !s.armed && now < s.spunAt+lease && !s.depended() {
		s.ReadEvents()
		s.Flush()
		s.closeEnded()
		return !s.spinning && s.depended()
	}
	s.served = connection{}
	s.catchUpOnEvents(now)
	s.Poll()
	if s.gathering = s.loaded(now); s.gathering || s.pollDue {
		if s.gathering && s.armed && s.provider.ArmingIsFree { // That spares the peer a wake-up.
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
func (s *Shard) catchUpOnEvents(now Time) {
	if now-s.eventsAt > eventsEvery {
		s.ReadEvents()
	}
}

// A connection tells one of a shard's connections from the others.
type connection struct {
	slot *Slot
	id   uint32
}

// Gathering reports whether the shard is about to flush without being asked.
func (s *Shard) Gathering() bool { return s.gathering }

// noteDelivery counts toward loaded.
func (s *Shard) noteDelivery(l connection) {
	if s.served != (connection{}) && s.served != l {
		s.crowd = crowdRounds
	}
	s.served = l
}

// loaded reports whether the last round served one of many connections at
// work, and not a conversation in which each message waits for the last.
// Such a shard also polls through a lull, as a lone caller would.
func (s *Shard) loaded(now Time) bool {
	if s.crowd == 0 {
		return false
	}
	if s.served == (connection{}) {
		return now-s.polledAt < s.patience
	}
	s.crowd--
	return true
}

func (s *Shard) depended() bool { return s.parked > 0 || s.awaiting > 0 }

func (s *Shard) mustRetry() bool {
	return len(s.refused) > 0 || s.expecting != nil && s.expecting()
}

func (s *Shard) arm() bool {
	s.counters[Calls]++
	s.armed, s.pollDue = true, false
	return s.domain.Arm()
}

func (s *Shard) setAlarm(at Time) {
	if at == s.alarm {
		return
	}
	if s.alarm = at; at == Never {
		s.domain.SetAlarm(time.Time{})
	} else {
		s.domain.SetAlarm(time.Now().Add(at - s.clock()))
	}
}

func (s *Shard) handOver() {
	if s.gathering { // The progress goroutine is about to do all of this.
		return
	}
	s.Flush()
	s.closeEnded()
	if s.stepping {
		return
	}
	if s.spinning { // The spinner comes here when it stops.
		s.wakeBy(s.due)
		return
	}
	// A send's completion is often there already, and a poll is far cheaper
	// than waking a thread for it.
	for i := 0; s.pollDue && (s.armed || s.awaiting > 0) && i < 2; i++ {
		s.Poll()
	}
	switch {
	case s.mustRetry() && s.retry == 0, s.armed && s.pollDue:
		s.wakeBy(0)
	case s.armed:
	case !s.depended():
		s.wakeBy(s.spunAt + lease)
	case !s.arm():
		s.wakeBy(0)
	}
	s.wakeBy(s.due)
}

func (s *Shard) wakeBy(at Time) {
	if at < s.alarm {
		s.setAlarm(at)
	}
}
