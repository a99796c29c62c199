package progress

import "github.com/fabricnet/fabricnet/internal/ofi"

// A shard's chores are reading connection events, closing the members that have ended, and whatever
// has been put aside. An adapter can take a firmware command for each, so they run on a goroutine of
// their own, without the lock. A domain that is not thread-safe has the first two done at once instead.
type chores struct {
	eventsDue bool // There may be events to read.
	eventsAt  Time // when they were last read, or found to be none
	ending    []parting
	aside     []func()
	again     Timer // It has the events read that were left behind a failure.

	// turn is full while a goroutine does them. With two at once, an event that had been
	// read for an endpoint could reach another that has since got its address.
	turn    chan struct{}
	started bool // A goroutine of their own has the turn, or waits for it.

	// dialing counts the dials in handshake, and orphans the failures that
	// the provider has reported without saying whose they are.
	dialing, orphans int
	orphanCode       ofi.Code
}

// A parting is a slot whose libfabric endpoint is to close. If it is the last, its member closes too.
type parting struct {
	*Slot
	last bool
}

// due reports whether there are chores that nobody has taken on.
func (c *chores) due() bool { return !c.started && (c.eventsDue || len(c.ending)+len(c.aside) > 0) }

// ReadEventsSoon makes that a chore.
func (s *Shard) ReadEventsSoon() { s.chores.eventsDue = true }

// Aside makes f a chore. It runs without the lock.
func (s *Shard) Aside(f func()) { s.chores.aside = append(s.chores.aside, f) }

// startChores does those that are due, or has them done.
func (s *Shard) startChores() {
	c := &s.chores
	if !s.provider.Spec.ThreadSafe {
		s.doLockedChores()
	}
	if c.due() && !s.retired {
		c.started = true
		go func() {
			s.DoChores()
			s.Lock()
			defer s.FlushAndUnlock()
			c.started = false
		}()
	}
}

func (s *Shard) doLockedChores() {
	if s.chores.eventsDue && !s.retired {
		s.readEvents()
	}
	for len(s.chores.ending) > 0 {
		ended, closers := s.disconnectEnded()
		callAll(closers)
		s.closeMembers(ended)
		s.readEvents()
		s.freeSlotsOf(ended)
	}
}

// DoChores returns once those that were due are done. It takes the lock.
func (s *Shard) DoChores() {
	c := &s.chores
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	s.Lock()
	if !s.provider.Spec.ThreadSafe {
		s.doLockedChores()
	}
	ended, closers := s.disconnectEnded()
	events, aside := (c.eventsDue || len(ended) > 0) && s.provider.Spec.ThreadSafe && !s.retired, c.aside
	c.eventsDue, c.aside = c.eventsDue && !events, nil
	s.Unlock()

	callAll(aside)
	callAll(closers)
	if len(ended) > 0 {
		s.Lock()
		s.closeMembers(ended)
		s.Unlock()
	}
	for events {
		e, found := s.queues.Event()
		s.Lock()
		if events = s.takeEvent(e, found); !events {
			s.freeSlotsOf(ended)
		}
		s.Unlock()
	}
}

func callAll(calls []func()) {
	for _, f := range calls {
		f()
	}
}

// disconnectEnded takes the members that have ended or been severed, and returns what closes their libfabric endpoints.
func (s *Shard) disconnectEnded() (ended []parting, closers []func()) {
	ended, s.chores.ending = s.chores.ending, nil
	for _, slot := range ended {
		slot.Drain() // A disconnect can be reported ahead of the data that came before it.
		if closer := slot.disconnect(); closer != nil {
			closers = append(closers, closer)
		}
	}
	return ended, closers
}

func (s *Shard) closeMembers(ended []parting) {
	for _, slot := range ended {
		if slot.member.Release(); slot.last {
			slot.member.Close()
			slot.SetActive(false)
		}
	}
	for s.readCompletions(s.Now()) {
	}
}

// freeSlotsOf comes once the queues have no entries left for those members, which could then mean others.
func (s *Shard) freeSlotsOf(ended []parting) {
	for _, slot := range ended {
		if slot.last {
			s.slots[slot.index] = nil
			s.freeSlots.Push(slot.index)
			s.Unreserve()
		}
	}
	s.Flush()
}

func (s *Shard) readEvents() {
	s.chores.eventsDue = false
	for s.takeEvent(s.queues.Event()) {
	}
	s.Flush()
}

// takeEvent follows each reading of the event queue, and reports whether to read on.
func (s *Shard) takeEvent(e ofi.Event, found bool) (more bool) {
	s.chores.eventsAt = s.Now()
	s.pollDue = s.pollDue || s.provider.EventsMoveData
	if found {
		s.polledAt = s.chores.eventsAt
		more = s.dispatch(e)
	}
	if !more {
		s.blameOrphans()
	}
	return more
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
