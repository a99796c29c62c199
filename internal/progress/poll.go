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
	nobody Waiter // that the shard's goroutine polls for
	dialed bool   // A peer has opened a link since then.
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

// Gather lets the goroutines run that have just been woken, if there are any, so that their
// writes can share a message with the caller's. It may release the lock.
func (s *Shard) Gather() {
	p := &s.poller
	if s.domain == nil || p.resuming.Load() == 0 && !p.yielded || p.gathered >= gatherWrites || p.yields.p.dear(s.polledAt) {
		return
	}
	p.gathered++
	p.writes++
	start, before := s.Now(), p.writes
	s.Unlocked(s.set.runtime.YieldP)
	p.yields.noteP(start, s.Now(), p.writes-before)
}

// pollFor polls until w is woken, if that has lately paid.
func (s *Shard) pollFor(w *Waiter, deadline Time, cause Cause, limit time.Duration) {
	p := &s.poller
	if p.active {
		return
	}
	if p.limit = limit; p.yields.p.dear(s.polledAt) { // To park is to queue behind computing goroutines.
		p.spins[cause].restake(limit)
	}
	if !p.spins[cause].due(s.polledAt, limit) || !s.set.addPoller(s.polledAt) {
		if s.domain == nil { // A ring costs next to nothing to look at. The row busy-upload shows the need.
			s.Poll()
		}
		return
	}
	defer s.set.removePoller()
	now, gain := s.Now(), limit/fabricGainShare
	if s.domain == nil {
		gain = limit / ringGainShare
	}
	p.active = true
	p.lease.enter(w, now)
	s.disarm()
	s.sleeper.putOff(min(s.timers.next(), now+leaseTime), now)
	for r := newRun(&p.spins[cause], &p.yields, now, limit, gain); ; {
		if !s.provider.Spec.ThreadSafe { // Otherwise they wake the shard's goroutine.
			s.catchUpOnEvents(now)
		}
		found := s.pollAt(now)
		next := r.next(now, found, w.woken() || deadline != 0 && now >= deadline, s.woken != nil || s.contenders.Load() > 0)
		if next == stop {
			break
		}
		end, writes := s.perform(next)
		r.resume(next, now, end, writes)
		now = end
	}
	p.active = false
	p.lease.leave(now, p.parked.Load() == 0)
	if w.woken() {
		s.counters[Spins]++
	}
}

// ExpectDials follows a peer's dial. Those come in runs, and Accept does not poll, so the shard's
// goroutine does if it has taken this one. The row connect shows the need.
func (s *Shard) ExpectDials() { s.poller.dialed = !s.poller.active }

func (s *Shard) pollForDials(now Time) {
	if p := &s.poller; p.dialed && p.limit > 0 {
		p.dialed = false
		s.pollFor(&p.nobody, min(s.timers.next(), now+leaseTime), forDials, p.limit)
		p.lease.cancel()
	}
}

// perform releases the lock for the length of an action. It returns the time after it, and the writes of others meanwhile.
func (s *Shard) perform(a action) (end Time, writes int) {
	p := &s.poller
	before := p.writes
	p.yielded = a == yieldP && s.woken != nil
	s.Unlock()
	switch a {
	case yieldP:
		s.set.runtime.YieldP()
	case yieldCPU:
		s.set.runtime.YieldCPU()
	}
	end = s.Now()
	s.Lock()
	p.yielded = false
	return end, p.writes - before
}

// catchUpOnEvents keeps a shard that is never idle from missing them.
func (s *Shard) catchUpOnEvents(now Time) {
	if now-s.chores.eventsAt > eventsEvery {
		s.ReadEventsSoon()
	}
}
