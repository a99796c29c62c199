package stream

import (
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These bound what a stream holds for its peer: bytes in the outbox, which are
// charged to [ring.Unsent], and credit. A writer that may queue nothing still
// moves, since the link takes bytes straight from its buffer.

// queueRoom returns the bytes that the outbox may take now.
func (s *Stream) queueRoom() int {
	return max(min(s.maxQueue, s.unsentShare())-s.outbox.len, 0)
}

func (s *Stream) unsentShare() int {
	return smallChunk + max(s.outboxCharge, ring.Unsent.Share(s.outboxCharge, ring.Flowing))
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
		ring.Unsent.Charge(more)
	}
}

// refundOutbox must not run while a call has bytes on their way to the outbox.
func (s *Stream) refundOutbox() {
	if s.outboxCharge > 0 && s.outbox.len == 0 {
		ring.Unsent.Charge(-s.outboxCharge)
		s.outboxCharge = 0
	}
}

// onLimit takes the state of the peer's window from a frame.
func (s *Stream) onLimit(h wire.FrameHeader) {
	raised, wasTight := h.Limit > s.limit, s.peerTight
	s.limit, s.peerTight = h.Limit, h.Flags&wire.FlagTight != 0
	if raised && len(s.source) > 0 {
		s.link.Ready()
	}
	if raised {
		s.wakeWriter()
	}
	if s.peerTight && !wasTight && s.wanted > 0 {
		s.shard.Wake(&s.writing.waiter)
	}
	if h.Flags&wire.FlagReclaim != 0 {
		s.giveBackCredit()
	}
}

// giveBackCredit keeps the least window, unless the program is writing.
func (s *Stream) giveBackCredit() {
	skip := (s.room() - wire.MinWindow) / wire.SkipUnit * wire.SkipUnit
	if skip <= 0 || s.inTurn || s.outbox.len > 0 || s.shutWrite || s.skipped > s.saidSkipped {
		return
	}
	s.skipped += uint64(skip)
	s.peerTight, s.saidBlocked = true, 0
	s.link.Ready()
}
