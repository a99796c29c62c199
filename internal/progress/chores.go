package progress

import "github.com/fabricnet/fabricnet/internal/ofi"

// A shard's chores are reading connection events, and closing the members that have ended. An adapter
// can take a firmware command for either, so where the domain allows it they run without the lock,
// on a goroutine of their own. One goroutine at a time does them, or an event that had
// been read for an endpoint could reach another that has since got its address.
type chores struct {
	eventsDue bool // There may be events to read.
	eventsAt  Time // when they were last read, or found to be none
	ending    []*Slot
	again     Timer // It has the events read that were left behind a failure.

	turn  chan struct{} // It is nil if the lock is never released for an event, and is full while a goroutine has the turn.
	doers int           // the goroutines that have the turn, or wait for it

	// dialing counts the dials in handshake, and orphans the failures that
	// the provider has reported without saying whose they are.
	dialing, orphans int
	orphanCode       ofi.Code
}

// due reports whether there are chores that nobody has taken on.
func (c *chores) due() bool { return c.doers == 0 && (c.eventsDue || len(c.ending) > 0) }

// ReadEventsSoon makes that a chore.
func (s *Shard) ReadEventsSoon() { s.chores.eventsDue = true }

// startChores does those that are due, or has them done.
func (s *Shard) startChores() {
	switch c := &s.chores; {
	case !c.due() || s.retired:
	case c.turn == nil:
		s.DoChores()
	default:
		c.doers++
		go func() {
			s.Lock()
			defer s.FlushAndUnlock()
			c.doers--
			s.DoChores()
		}()
	}
}

// DoChores returns once those that were due are done. It may release the lock meanwhile.
func (s *Shard) DoChores() {
	c := &s.chores
	if c.turn != nil {
		c.doers++
		s.Unlocked(func() { c.turn <- struct{}{} })
		defer func() {
			c.doers--
			<-c.turn
		}()
	}
	if c.eventsDue && !s.retired {
		s.readEvents()
		s.Flush()
	}
	for len(c.ending) > 0 {
		batch := c.ending
		c.ending = nil
		s.closeAll(batch)
	}
}

func (s *Shard) closeAll(ended []*Slot) {
	for _, slot := range ended {
		// A disconnect can be reported ahead of the data that came before it.
		for slot.member.Drain() && s.readCompletions(s.Now()) {
		}
		slot.close()
	}
	// Entries for closed endpoints must be gone before their slots and
	// addresses can mean anyone else.
	for s.readCompletions(s.Now()) {
	}
	s.readEvents()
	for _, slot := range ended {
		s.slots[slot.index] = nil
		s.freeSlots.Push(slot.index)
		s.Unreserve()
	}
	s.Flush()
}

func (s *Shard) readEvents() {
	s.chores.eventsAt, s.chores.eventsDue = s.Now(), false
	if s.provider.EventsMoveData {
		s.pollDue = true
	}
	var e ofi.Event
	for more := true; more; {
		if s.Blocking(func() { e, more = s.queues.Event() }); more {
			s.polledAt = s.Now()
			more = s.dispatch(e)
		}
	}
	s.blameOrphans()
}

// dispatch acts on an event, and reports whether to read another now.
func (s *Shard) dispatch(e ofi.Event) (more bool) {
	switch slot, c := s.byEndpoint[e.Endpoint], &s.chores; {
	case slot != nil:
		slot.member.OnEvent(e)
	case e.Endpoint != 0 || e.Kind != ofi.Failed: // Its endpoint has closed.
	case c.orphans >= c.dialing:
		c.again.Within(lastRetry) // It is the queue's own failure, and may repeat for ever.
		return false
	default:
		c.orphans, c.orphanCode = c.orphans+1, e.Code
	}
	return true
}

// blameOrphans fails the dials that are left, once the failures can only be theirs.
func (s *Shard) blameOrphans() {
	c := &s.chores
	if c.orphans == 0 || c.orphans < c.dialing {
		return
	}
	c.orphans = 0
	for _, slot := range s.slots {
		if slot != nil && slot.dialing {
			slot.member.OnEvent(ofi.Event{Kind: ofi.Failed, Code: c.orphanCode})
		}
	}
}
