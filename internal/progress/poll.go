package progress

import (
	"sync/atomic"
	"time"
)

// gatherWrites is the most writes that wait for each other. The rows http and https on tcp show the need.
const gatherWrites = 16

// A poller is the part of a shard with which a waiter polls for itself, and for all others.
type poller struct {
	active bool
	spins  [numCauses]spin
	limit  time.Duration // of the last waiter that may poll
	lease  lease
	dialed bool // The shard's goroutine has just seen a peer open a link.
	yields yields

	// parked counts the goroutines that are parked in Wait, and resuming those of them that have been woken.
	parked, resuming atomic.Int32
	// yielded is set while the poller lets those run that it has woken.
	yielded bool
	// writes counts the requests for a flush, and gathered those that have waited for others since the last.
	writes, gathered int
}

// EndLease says that a waiter which has been polling may not be back.
func (s *Shard) EndLease() { s.poller.lease.cancel() }

// A Gathering is a writer's yield to the goroutines that have just been woken, so that their writes can share its message.
type Gathering struct {
	start  Time
	writes int
}

// BeginGathering reports whether there are any. The caller must then release the lock, yield, retake it and end the gathering.
func (s *Shard) BeginGathering() (g Gathering, ok bool) {
	p := &s.poller
	if s.provider.SharedMemory || p.resuming.Load() == 0 && !p.yielded || p.gathered >= gatherWrites || p.yields.p.dear(s.polledAt) {
		return g, false
	}
	p.gathered++
	p.writes++
	return Gathering{s.Now(), p.writes}, true
}

// Yield lets other goroutines run. The lock must not be held.
func (s *Shard) Yield() { s.set.runtime.YieldP() }

// EndGathering learns what the yield has cost.
func (s *Shard) EndGathering(g Gathering) {
	s.poller.yields.noteP(g.start, s.Now(), s.poller.writes-g.writes)
}

// pollFor takes the lock, and polls until w is woken, if that has lately paid. It reports whether w
// must then park. The shard's goroutine polls for nobody, which is nil.
func (s *Shard) pollFor(w *Waiter, deadline Time, cause Cause, limit time.Duration) (parks bool) {
	s.Lock()
	defer s.FlushAndUnlock()
	p := &s.poller
	if w == nil {
		deadline = min(deadline, s.timers.next())
	}
	if s.Flush(); s.mayPoll(w, cause, limit) {
		r, now := s.beginRun(w, cause, limit)
		for {
			if !s.provider.Spec.ThreadSafe { // Otherwise they wake the shard's goroutine.
				s.catchUpOnEvents(now)
			}
			found := s.pollAt(now)
			next := r.next(now, found, w.woken() || deadline != 0 && now >= deadline, s.woken != nil || s.contenders.Load() > 0)
			if next == stop {
				break
			}
			start, writes := now, p.writes
			p.yielded = next == yieldP && s.woken != nil
			s.Unlock()
			now = s.perform(next)
			s.Lock()
			p.yielded = false
			r.resume(next, start, now, p.writes-writes)
		}
		s.endRun(w, now)
	}
	if w == nil {
		p.lease.cancel()
	} else if parks = !s.retired && w.markParked(); parks {
		s.counters[Sleeps]++
		p.lease.cancel()
		p.parked.Add(1)
	}
	return parks
}

// mayPoll reports whether the caller is to be the shard's poller.
func (s *Shard) mayPoll(w *Waiter, cause Cause, limit time.Duration) bool {
	p := &s.poller
	if p.active || w.woken() || s.retired || limit <= 0 {
		return false
	}
	if p.limit = limit; p.yields.p.dear(s.polledAt) { // To park is to queue behind computing goroutines.
		p.spins[cause].restake(limit)
	}
	if p.spins[cause].due(s.polledAt, limit) && s.set.addPoller(s.polledAt) {
		return true
	}
	if s.provider.SharedMemory { // A ring costs next to nothing to look at. The row busy-upload shows the need.
		s.Poll()
	}
	return false
}

func (s *Shard) beginRun(w *Waiter, cause Cause, limit time.Duration) (r run, now Time) {
	p := &s.poller
	now, gain := s.Now(), limit/fabricGainShare
	if s.provider.SharedMemory {
		gain = limit / ringGainShare
	}
	p.active = true
	p.lease.enter(w, now)
	s.disarm()
	s.sleeper.putOff(min(s.timers.next(), now+leaseTime), now)
	return newRun(&p.spins[cause], &p.yields, now, limit, gain), now
}

func (s *Shard) endRun(w *Waiter, now Time) {
	s.set.removePoller()
	s.poller.active = false
	s.poller.lease.leave(now, s.poller.parked.Load() == 0)
	if w.woken() {
		s.counters[Spins]++
	}
}

// ExpectDials follows a peer's dial. Those come in runs, and Accept does not poll, so the shard's
// goroutine does if it has taken this one. The row connect shows the need.
func (s *Shard) ExpectDials() {
	s.poller.dialed = s.sleeper.awake && !s.poller.active && s.poller.limit > 0
}

// takeDials returns for how long the shard's goroutine is to poll for those.
func (p *poller) takeDials() (limit time.Duration) {
	if p.dialed {
		limit = p.limit
	}
	p.dialed = false
	return limit
}

// perform needs no lock. It returns the time after the action.
func (s *Shard) perform(a action) Time {
	switch a {
	case yieldP:
		s.set.runtime.YieldP()
	case yieldCPU:
		s.set.runtime.YieldCPU()
	}
	return s.Now()
}

// catchUpOnEvents keeps a shard that is never idle from missing them.
func (s *Shard) catchUpOnEvents(now Time) {
	if now-s.chores.eventsAt > eventsEvery {
		s.ReadEventsSoon()
	}
}
