package progress

import (
	"sync/atomic"
	"time"
)

// A mode says who will notice the next completion.
type mode uint8

const (
	// armed: nobody polls, and a completion wakes the shard's goroutine.
	armed mode = iota
	// leased: nobody polls, and nothing wakes, because the last poller is
	// expected back. The shard's goroutine takes over if it is not back in time.
	leased
	// callerPolls: a goroutine in Wait polls for itself, and for all others.
	callerPolls
	// shardPolls: the shard's goroutine polls, or has been told to.
	shardPolls
	// retired: the shard has closed, or is about to.
	retired
)

func (m mode) unattended() bool { return m == armed || m == leased }

// engine is the state that says who polls a shard. The shard's lock guards all
// but the atomic fields.
//
// Whenever the lock is free, pending work has someone who will come to it: a
// poller, a goroutine that will retake the lock, a wake-up, or the alarm.
type engine struct {
	mode    mode
	wakeUps bool // The domain is armed.
	gatherer

	parked     atomic.Int32 // goroutines that are parked in Wait
	contenders atomic.Int32 // goroutines that wait for the lock
	awaiting   int          // members that wait for the peer or the provider
	listening  int          // members whose peers may open links
	// woken lists the waiters to unpark when the lock is released. lastWoken is
	// its end, and stays set.
	woken, lastWoken *Waiter
	readied          bool // A goroutine that is no waiter has been woken since the poller last paused.

	demand demand
	yields yields
	spin   Spin // It is the policy of the shard's goroutine, with the last waiter's limit.
	// flushesAsked counts the calls of MarkDirty, which tells a poller that others are at work.
	flushesAsked uint64

	cores    int // that the host can use, as of coresAt
	coresAt  Time
	parkedAt Time // when a wait last parked for the sake of Go's own poller

	alarm Time
	retry time.Duration // the pause before the next poll that only a timer can bring about
}

// handOver leaves the shard so that its work gets done without this goroutine.
func (s *Shard) handOver() {
	if s.mode == retired || s.gathering() {
		return
	}
	s.Flush()
	s.CloseEnded()
	// A send's completion is often there already, and a poll is far cheaper
	// than waking a thread for it.
	for i := 0; i < 2 && s.pollDue && s.mode.unattended() && (s.mode == armed || s.awaiting > 0); i++ {
		s.Poll()
	}
	if s.mode == leased && s.leaseEnd() == 0 {
		s.endLease()
	}
	if s.mode.unattended() && s.retry == 0 && s.mustRetry() {
		s.wakeBy(0) // The goroutine sets the pace of the retries.
	}
	if s.mode != shardPolls {
		s.wakeBy(s.nextWork())
	}
}

// endLease gives the shard back to its goroutine: to sleep on, or to poll if
// there is work or a crowd.
func (s *Shard) endLease() {
	poll := s.worthPollingForCrowd(s.polledAt) && s.spin.solvent() && s.set.hasRoomToPoll(s.cores)
	if !poll {
		idle := s.arm()
		poll = !idle
	}
	if poll {
		s.mode = shardPolls
		s.wakeBy(0)
	}
}

// renewLease puts off an alarm that is about to end the lease for nothing.
func (s *Shard) renewLease(now Time) {
	if end := s.leaseEnd(); s.alarm > now && s.alarm-now < (end-now)/4 && s.retry == 0 {
		s.setAlarm(min(s.due, end))
	}
}

// nextWork returns when the shard's goroutine has to run if nothing wakes it.
// Zero means now.
func (s *Shard) nextWork() Time {
	switch {
	case s.mode == shardPolls, s.mode == armed && s.pollDue, s.mode.unattended() && s.dirty.Len() > 0:
		return 0
	case s.mode == leased:
		return min(s.due, s.leaseEnd())
	}
	return s.due
}

// leaseEnd returns until when the shard may go unwatched, or 0 if it may not.
func (s *Shard) leaseEnd() Time {
	if s.awaiting > 0 {
		return 0
	}
	return s.demand.leaseEnd(s.parked.Load() > 0, s.listening > 0)
}

// NoteReadied says that a goroutine has been woken by other means than [Shard.Wake].
// It may be waiting for the poller's P, and it counts towards a crowd.
func (s *Shard) NoteReadied() {
	s.readied = true
	s.demand.noteWake(s.polledAt, true)
}

// NoteDial says that a peer has opened a link.
func (s *Shard) NoteDial() { s.demand.noteDial(s.polledAt) }

// DoubtReturn says that the caller who has been polling may well not be back.
func (s *Shard) DoubtReturn() { s.demand.doubt() }

// arm turns wake-ups on, and reports false if there is work already.
func (s *Shard) arm() bool {
	s.countCall()
	s.mode, s.wakeUps, s.pollDue = armed, true, false
	return s.queues.Arm()
}

func (s *Shard) disarm() {
	if s.wakeUps {
		s.wakeUps = false
		s.queues.Disarm()
	}
}

// mustRetry reports whether something is due that no wake-up will announce.
func (s *Shard) mustRetry() bool {
	return len(s.refused) > 0 || s.expecting != nil && s.expecting()
}

// wakeBy has the shard's goroutine run at the given time at the latest.
func (s *Shard) wakeBy(at Time) {
	if at < s.alarm && s.mode != retired {
		s.setAlarm(at)
	}
}

func (s *Shard) setAlarm(at Time) {
	if at == s.alarm {
		return
	}
	s.alarm = at
	switch {
	case s.dormant:
		s.timer.Reset(at - s.clock())
	case at == Never:
		s.queues.SetAlarm(time.Time{})
	default:
		s.queues.SetAlarm(time.Now().Add(at - s.clock()))
	}
}
