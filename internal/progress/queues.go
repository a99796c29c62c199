package progress

import "github.com/fabricnet/fabricnet/internal/ofi"

// These methods read the domain's queues and act on them. All need the lock.

// Poll polls once and acts on what it finds. It reports whether that was anything.
func (s *Shard) Poll() bool { return s.pollAt(s.Now()) }

// pollAt spares a message that has arrived the wait for a reading of the clock.
func (s *Shard) pollAt(now Time) bool {
	found := s.readCompletions(now)
	for _, slot := range s.refused {
		slot.refused = false
		slot.MarkDirty()
	}
	clear(s.refused)
	s.refused = s.refused[:0]
	s.settle()
	return found
}

// settle does all that is pending, but for reading completions.
func (s *Shard) settle() {
	s.Flush()
	s.startChores()
}

// PollSoon says that there may be work which no wake-up will announce.
func (s *Shard) PollSoon() { s.pollDue = true }

// Rouse is PollSoon for news that has come by another way than the queues. The shard then arms them afresh.
func (s *Shard) Rouse() {
	s.pollDue = true
	s.sleeper.wakeBy(0)
}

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
	s.polledAt = now
	s.sleeper.noteProgress()
	perSlot := Ops(s.provider, 1)
	for _, c := range s.completions[:n] {
		index, op := int(c.Op)/perSlot, int(c.Op)%perSlot
		switch {
		case c.Op == ofi.WholeQueue:
			s.breakDown(c.Code)
		case c.Op >= 0 && index < len(s.slots) && s.slots[index] != nil && !s.slots[index].deaf:
			s.slots[index].member.OnCompletion(op, c)
		}
	}
	return true
}

// Condemn has later endpoints go to another shard, since this one's domain is of no more use.
func (s *Shard) Condemn() { s.group.exclude(s) }

// breakDown tells the members that the completion queue has failed.
func (s *Shard) breakDown(code ofi.Code) {
	s.Condemn()
	s.failure = &ofi.Error{Call: "fi_cq_read", Code: code}
	for _, slot := range s.slots {
		if slot != nil && !slot.deaf {
			slot.member.OnEvent(ofi.Event{Kind: ofi.Broken, Code: code})
		}
	}
}

// Err returns why the shard's completion queue has failed, or nil. Whoever had reserved a slot
// by then must not take it, since no completion and no second report would ever come.
func (s *Shard) Err() error { return s.failure }

// Flush flushes the members that have asked for it so far. Requests that come meanwhile are left
// for the next call, so that nobody is kept at other connections' work.
func (s *Shard) Flush() {
	for n := s.dirty.Len(); n > 0 && s.dirty.Len() > 0; n-- {
		slot := s.dirty.Pop()
		slot.dirty = false
		s.poller.gathered = 0
		slot.flush()
	}
}
