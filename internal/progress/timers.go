package progress

// All methods in this file need the lock.

func (s *Shard) schedule(at Time) { s.due = min(s.due, at) }

// scheduleTrim has the pool unregister, in a while, the memory that is unused.
func (s *Shard) scheduleTrim() {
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
			s.scheduleTrim()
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
