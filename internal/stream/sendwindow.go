package stream

import (
	"math"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// sendWindow is the sending half of flow control.
type sendWindow struct {
	accepted uint64 // the bytes that Write has taken on
	// skipped is the credit that has been given back. The peer knows of saidSkipped.
	skipped, saidSkipped uint64
	limit                uint64 // the peer's bound on accepted and skipped together
	peerTight            bool   // The peer's window is less than the initial one.
	// saidBlocked is the limit at which the peer was last told of a full window.
	saidBlocked uint64
}

func (s *Stream) room() int { return int(min(s.limit-s.accepted-s.skipped, math.MaxInt32)) }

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
