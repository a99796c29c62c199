package stream

import (
	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// These bound the bytes in the outbox, which are charged to the budget's Unsent. A writer
// that may queue nothing still moves, since the link takes bytes straight from its buffer.

// queueRoom returns the bytes that the outbox may take now.
func (s *Stream) queueRoom() int {
	return max(min(s.maxQueue, s.unsentShare())-s.outbox.len, 0)
}

func (s *Stream) unsentShare() int {
	return smallChunk + max(s.outboxCharge, s.shared.budget.Unsent.Share(s.outboxCharge, budget.Flowing))
}

// mayQueue is n <= queueRoom(), without a look at the quota while the charge covers them.
func (s *Stream) mayQueue(n int) bool {
	return s.outbox.len+n <= min(s.maxQueue, smallChunk+s.outboxCharge) || n <= s.queueRoom()
}

// cramped reports whether either end is so short of memory that a full buffer
// might never fit in one piece.
func (s *Stream) cramped() bool { return s.peerTight || s.unsentShare() < ring.MaxBuf }

// chargeOutbox comes before n bytes join the outbox.
func (s *Stream) chargeOutbox(n int) {
	if lack := s.outbox.len + n - smallChunk - s.outboxCharge; lack > 0 {
		more := (lack + chunkSize - 1) / chunkSize * chunkSize
		s.outboxCharge += more
		s.shared.budget.Unsent.Charge(more)
	}
}

// refundOutbox must not run while a call has bytes on their way to the outbox.
func (s *Stream) refundOutbox() {
	if s.outboxCharge > 0 && s.outbox.len == 0 {
		s.shared.budget.Unsent.Charge(-s.outboxCharge)
		s.outboxCharge = 0
	}
}

// refundUnlessWriting is for the link's calls. A writer makes a refund of its own
// when it blocks or returns.
func (s *Stream) refundUnlessWriting() {
	if !s.inTurn || s.blockedAt != 0 {
		s.refundOutbox()
	}
}
