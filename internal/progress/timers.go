package progress

import "time"

// All methods in this file need the lock.

func (s *Shard) schedule(at Time) { s.due = min(s.due, at) }

// ScheduleTrim has the pool unregister, in a while, the memory that is unused.
func (s *Shard) ScheduleTrim() {
	if s.trimAt == Never {
		s.trimAt = Coarse(s.clock(), trimPeriod)
		s.schedule(s.trimAt)
	}
}

// tick runs the timers that are due.
func (s *Shard) tick(now Time) {
	s.due = Never
	for _, slot := range s.slots {
		switch {
		case slot == nil || slot.ending:
		case now >= slot.due:
			slot.due = Never
			slot.member.Tick(now)
		default:
			s.schedule(slot.due)
		}
	}
	if now >= s.trimAt {
		s.trimAt = Never
		if s.pool.Trim() {
			s.ScheduleTrim()
		}
	}
	s.Flush()
	s.CloseEnded()
	if now >= s.retireAt {
		s.retire()
	}
	s.schedule(min(s.trimAt, s.retireAt))
	if now < s.dormantAt {
		s.schedule(s.dormantAt)
	}
}

// Unreserve gives up a reservation that no member has taken.
func (s *Shard) Unreserve() {
	if s.active == 0 {
		s.scheduleDormancy()
	}
	if !s.group.release(s) {
		return
	}
	if s.group.reusable {
		s.scheduleRetire(retireDelay)
	} else {
		s.scheduleRetire(0)
	}
}

func (s *Shard) scheduleRetire(delay time.Duration) {
	s.retireAt = s.clock() + delay
	s.schedule(s.retireAt)
}

// RetireEmpty closes the shards that are kept only for later endpoints. It needs no lock.
func RetireEmpty() {
	for _, s := range runningShards() {
		s.Lock()
		if s.retireAt != Never {
			s.scheduleRetire(0)
		}
		s.Unlock()
	}
}

func (s *Shard) inUse() bool {
	buffers, _ := s.pool.Count()
	return buffers > 0 || s.mode == callerPolls
}

// retire marks the shard for closing, if it is still empty.
func (s *Shard) retire() {
	s.retireAt = Never
	switch {
	case !s.inUse() && s.group.remove(s):
		s.mode = retired
	case s.inUse() && len(s.byEndpoint) == 0:
		s.scheduleRetire(dormantDelay) // A reader is still copying from a loan.
	}
}

// close frees a retired shard. Its lock lives on for the streams that had it.
func (s *Shard) close() {
	s.pool.Flush()
	s.domain.Close()
	removeRunning(s)
}
