package stream

import (
	"runtime"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// A loanWatch notices registered memory that sits in a queue, where a slow reader
// or a stalled link would keep it from the pool.
type loanWatch struct {
	at       progress.Time // It is zero while nothing is on loan.
	mark     uint64        // The queue's front must have passed this offset by then.
	spilling bool          // A goroutine is moving the loans to ordinary memory.
}

// watchLoans follows a loan's joining the inbox, and watchParcels the outbox.
func (s *Stream) watchLoans()   { s.watch(&s.inboxWatch, &s.inbox, uint64(s.bytesRead)) }
func (s *Stream) watchParcels() { s.watch(&s.outboxWatch, &s.outbox, s.outboxFront()) }

func (s *Stream) outboxFront() uint64 { return s.accepted - uint64(s.outbox.len) }

func (s *Stream) watch(w *loanWatch, q *queue, front uint64) {
	if w.at == 0 && q.loaned > 0 {
		w.at, w.mark = s.shard.Now()+loanPeriod, front+uint64(q.len)
		s.link.Schedule(loanPeriod)
	}
}

func (s *Stream) tickLoans(now progress.Time) {
	s.tickWatch(now, &s.inboxWatch, &s.inbox, uint64(s.bytesRead))
	s.tickWatch(now, &s.outboxWatch, &s.outbox, s.outboxFront())
}

// tickWatch spills if the bytes that waited a period ago are still there.
func (s *Stream) tickWatch(now progress.Time, w *loanWatch, q *queue, front uint64) {
	switch {
	case w.at == 0:
	case now < w.at:
		s.link.Schedule(w.at - now)
	default:
		w.at = 0
		if front < w.mark {
			s.spillQueue(w, q)
		}
		s.watch(w, q, front)
	}
}

// spill has the inbox's bytes that are on loan moved to ordinary memory.
func (s *Stream) spill() { s.spillQueue(&s.inboxWatch, &s.inbox) }

// spillQueue may have megabytes to move, so a goroutine does it, a step at a time.
func (s *Stream) spillQueue(w *loanWatch, q *queue) {
	if w.spilling || q.loaned == 0 {
		return
	}
	w.spilling = true
	go func() {
		s.shard.Lock()
		defer s.shard.Unlock()
		// An outbox that Fill is copying from must stay put, and is moving anyway.
		for q.loaned > 0 && (q != &s.outbox || !s.filling) {
			q.spill(spillStep)
			s.shard.Unlocked(runtime.Gosched)
		}
		w.spilling = false
	}()
}
