package stream

import (
	"runtime"

	"github.com/fabricnet/fabricnet/internal/progress"
)

func (s *Stream) watchLoans() {
	if s.spillAt == 0 && s.inbox.loaned > 0 {
		s.spillAt, s.spillMark = s.shard.Now()+loanPeriod, s.bytesRead+int64(s.inbox.len)
		s.link.Schedule(loanPeriod)
	}
}

// tickLoans spills if the bytes that waited a period ago are still unread.
func (s *Stream) tickLoans(now progress.Time) {
	switch {
	case s.spillAt == 0:
	case now < s.spillAt:
		s.link.Schedule(s.spillAt - now)
	default:
		s.spillAt = 0
		if s.bytesRead < s.spillMark {
			s.spill()
		}
		s.watchLoans()
	}
}

// spill has the bytes that are on loan moved to ordinary memory. That can be
// megabytes, so a goroutine does it, a step at a time.
func (s *Stream) spill() {
	if s.spilling || s.inbox.loaned == 0 {
		return
	}
	s.spilling = true
	go func() {
		s.shard.Lock()
		defer s.shard.Unlock()
		for s.inbox.loaned > 0 {
			s.inbox.spill(spillStep)
			s.shard.Unlocked(runtime.Gosched)
		}
		s.spilling = false
	}()
}
