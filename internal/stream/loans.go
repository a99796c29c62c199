package stream

import (
	"github.com/fabricnet/fabricnet/internal/progress"
)

// watchLoans follows a loan's joining the inbox.
func (s *Stream) watchLoans() {
	if s.inbox.needsWatch() {
		s.inbox.watch(s.shard().Now())
		s.link.Schedule(loanPeriod)
	}
}

func (s *Stream) tickLoans(now progress.Time) {
	switch at := s.inbox.reviewAt; {
	case at == 0:
	case now < at:
		s.link.Schedule(at - now)
	default:
		if s.inbox.review() {
			s.evict()
		}
		s.watchLoans()
	}
}

// evict has the inbox's bytes that are on loan moved to ordinary memory. They may be
// megabytes, so a goroutine does it, a step at a time.
func (s *Stream) evict() {
	if !s.inbox.beginEviction() {
		return
	}
	go func() {
		for more := true; more; s.shard().Yield() {
			s.home.Lock()
			more = s.inbox.evictSome()
			s.home.Unlock()
		}
	}()
}
