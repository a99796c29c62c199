package progress

import "github.com/fabricnet/fabricnet/internal/ofi"

// These methods read the domain's queues and act on them. All need the lock.

// Poll polls once and acts on what it finds. It reports whether that was anything.
func (s *Shard) Poll() bool { return s.pollAt(s.clock()) }

// pollAt spares a message that has arrived the wait for a reading of the clock.
func (s *Shard) pollAt(now Time) bool {
	found := s.readCompletions(now)
	if s.eventsDue {
		found = s.ReadEvents() || found
	}
	for _, slot := range s.refused {
		slot.refused = false
		slot.MarkDirty()
	}
	clear(s.refused)
	s.refused = s.refused[:0]
	s.Flush()
	s.CloseEnded()
	return found
}

// PollSoon says that there may be work which no wake-up will announce.
func (s *Shard) PollSoon() { s.pollDue = true }

// Rouse is PollSoon for news that has come by another way than the queues. The shard then arms them afresh.
func (s *Shard) Rouse() {
	s.pollDue = true
	s.wakeBy(0)
}

// ReadEventsSoon has the next poll read events too.
func (s *Shard) ReadEventsSoon() { s.eventsDue = true }

// PolledAt returns when a poll last found something. It is cheaper than the clock.
func (s *Shard) PolledAt() Time { return s.polledAt }

func (s *Shard) readCompletions(now Time) bool {
	n := s.queues.Poll(s.completions[:])
	s.countCall()
	s.pollDue = n == len(s.completions)
	if n == 0 {
		return false
	}
	s.counters[Completions] += int64(n)
	s.polledAt, s.retry = now, 0
	for _, c := range s.completions[:n] {
		index, op := int(c.Op)/s.opsPerSlot, int(c.Op)%s.opsPerSlot
		switch {
		case c.Op == ofi.WholeQueue:
			s.breakDown(c.Code)
		case c.Op >= 0 && index < len(s.slots) && s.slots[index] != nil:
			s.slots[index].member.OnCompletion(op, c)
		}
	}
	return true
}

// breakDown ends the members of a shard whose completion queue has failed.
// Later ones get another shard.
func (s *Shard) breakDown(code ofi.Code) {
	s.group.exclude(s)
	s.failure = &ofi.Error{Call: "fi_cq_read", Code: code}
	for _, slot := range s.slots {
		if slot != nil {
			slot.member.OnEvent(ofi.Event{Kind: ofi.Broken, Code: code})
		}
	}
}

// Err returns why the shard's completion queue has failed, or nil. Whoever had reserved a slot
// by then must not take it, since no completion and no second report would ever come.
func (s *Shard) Err() error { return s.failure }

// ReadEvents passes on the connection events, and reports whether there were any.
func (s *Shard) ReadEvents() (found bool) {
	s.eventsAt, s.eventsDue = s.clock(), false
	if s.provider.EventsMoveData {
		s.pollDue = true
	}
	for more := true; more; {
		e, ok := s.queues.Event()
		if !ok {
			break
		}
		found, s.polledAt = true, s.clock()
		more = s.dispatch(e)
	}
	s.blameOrphans()
	return found
}

// dispatch acts on an event, and reports whether to read another now.
func (s *Shard) dispatch(e ofi.Event) (more bool) {
	slot := s.byEndpoint[e.Endpoint]
	switch {
	case slot != nil:
		slot.member.OnEvent(e)
	case e.Endpoint != 0 || e.Kind != ofi.Failed: // Its endpoint has closed.
	case s.orphans >= s.dialing:
		return false // It is the queue's own failure, and may repeat for ever.
	default:
		s.orphans, s.orphanCode = s.orphans+1, e.Code
	}
	return true
}

// blameOrphans fails the dials that are left, once the failures can only be theirs.
func (s *Shard) blameOrphans() {
	if s.orphans == 0 || s.orphans < s.dialing {
		return
	}
	s.orphans = 0
	for _, slot := range s.slots {
		if slot != nil && slot.dialing {
			slot.member.OnEvent(ofi.Event{Kind: ofi.Failed, Code: s.orphanCode})
		}
	}
}

// Flush flushes the members that have asked for it so far. Requests that come meanwhile are left
// for the next call, so that nobody is kept at other connections' work.
func (s *Shard) Flush() {
	s.putOff = 0
	for n := s.dirty.Len(); n > 0 && s.dirty.Len() > 0; n-- {
		slot := s.dirty.Pop()
		slot.dirty = false
		slot.flush()
	}
}

// CloseEnded closes the members that have ended, and may release the lock for
// that.
func (s *Shard) CloseEnded() {
	for len(s.ending) > 0 {
		batch := s.ending
		s.ending = nil
		for _, slot := range batch {
			// A disconnect can be reported ahead of the data that came before it.
			for slot.member.Drain() && s.readCompletions(s.clock()) {
			}
			slot.close()
		}
		// Entries for closed endpoints must be gone before their slots and
		// addresses can mean anyone else.
		for s.readCompletions(s.clock()) {
		}
		s.ReadEvents()
		for _, slot := range batch {
			s.slots[slot.index] = nil
			s.freeSlots.Push(slot.index)
			s.Unreserve()
		}
		s.Flush()
	}
}
