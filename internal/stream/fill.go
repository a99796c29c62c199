package stream

import (
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// wakeWriter wakes a call that waits for room, if it has that now.
func (s *Stream) wakeWriter() {
	if s.source != nil && s.sourceFits() || s.wanted > 0 && s.fits(s.wanted) {
		s.shard.Wake(&s.writing.waiter)
	}
}

// sendable returns how many bytes the link may take from source.
func (s *Stream) sendable() int {
	if s.shutWrite {
		return 0 // The call that it belongs to is about to fail.
	}
	return min(len(s.source), s.room())
}

func (s *Stream) blockedUntold() bool {
	return !s.shutWrite && max(len(s.source), s.wanted) > s.room() && s.saidBlocked != s.limit
}

// Pending implements [ep.Stream].
func (s *Stream) Pending() int {
	if s.peerClosed || s.sentFlags&(wire.FlagClosed|wire.FlagReset) != 0 {
		return 0
	}
	n := s.outbox.len + s.sendable()
	if n > 0 && !s.held || s.windowNews() || s.closingFlags() != s.sentFlags || s.blockedUntold() || s.skipped > s.saidSkipped {
		return wire.FrameHeaderLen + n
	}
	return 0
}

// Fill implements [ep.Stream].
func (s *Stream) Fill(p []byte) (int, wire.FrameHeader, bool) {
	n := s.fillPayload(p)
	if s.outboxDropped() { // That happened during the copy, and FIN would hide the loss.
		s.dropOutbox()
		return n, wire.FrameHeader{Limit: s.granted}, false
	}
	h, ack := s.frame(n, n == len(p) && s.outbox.len+len(s.source) > 0)
	return n, h, ack
}

// ParcelLen implements [ep.Stream].
func (s *Stream) ParcelLen() int {
	if s.outbox.loaned == 0 || s.Pending() == 0 {
		return 0
	}
	if first := s.outbox.segments.At(0); first.loan != nil {
		return len(first.data)
	}
	return 0
}

// TakeParcel implements [ep.Stream].
func (s *Stream) TakeParcel() (ep.Parcel, wire.FrameHeader, bool) {
	first := s.outbox.pop()
	s.held = false
	h, ack := s.frame(len(first.data), false)
	return first.parcel(), h, ack
}

// frame returns the header for n bytes that have just left, and whether to ask for
// an acknowledgement. They may have been cut off for want of room in the message.
func (s *Stream) frame(n int, cutOff bool) (h wire.FrameHeader, ack bool) {
	s.stampWindow(&h)
	h.Skip, s.saidSkipped = s.skipped-s.saidSkipped, s.skipped
	s.refundUnlessWriting()
	if n > 0 {
		s.lastFrame, s.activeAt = max(n, s.lastFrame/2), max(s.activeAt, s.shard.PolledAt())
		s.wakeWriter()
	}
	if n > 0 && !cutOff && !s.noDelay && (n <= maxHeld/2 || s.batched) {
		s.burst++
		// After a batch, the answer to the one before must not end the holding.
		ack = s.burst >= burstFrames && (s.unacked == 0 || s.batched && s.unacked == 1)
		s.batched = false
	}
	if s.sendable() == 0 && s.blockedUntold() {
		h.Flags |= wire.FlagBlocked
		s.saidBlocked = s.limit
	}
	if s.outbox.len == 0 {
		s.sentFlags = s.closingFlags()
		h.Flags |= s.sentFlags
		ack = ack || s.sentFlags&(wire.FlagClosed|wire.FlagReset) != 0
	}
	if ack {
		s.unacked++
	}
	return h, ack
}

// fillPayload moves bytes from the outbox and then from the source to p.
func (s *Stream) fillPayload(p []byte) int {
	queued := s.outbox.beforeParcel(len(p))
	direct := s.source[:0]
	if queued == s.outbox.len {
		direct = s.source[:min(len(p)-queued, s.sendable())]
	}
	s.source, s.held = s.source[len(direct):], false
	s.accept(len(direct))
	s.shard.Count(progress.BytesCopied, int64(queued+len(direct)))
	if queued+len(direct) < unlockedCopy {
		s.outbox.read(p[:queued])
		return queued + copy(p[queued:], direct)
	}

	var room [wire.MaxReceive/chunkSize + 5][]byte
	pieces := append(s.outbox.peek(room[:0], queued), direct)
	s.filling, s.sourceLent = true, len(direct) > 0
	s.shard.Unlocked(func() {
		for _, piece := range pieces {
			p = p[s.outbox.copier.Copy(p, piece):]
		}
	})
	if s.sourceLent && s.awaitingSource {
		s.shard.Wake(&s.writing.waiter)
	}
	s.filling, s.sourceLent = false, false
	s.outbox.discard(queued)
	return queued + len(direct)
}

// outboxDropped reports whether nothing more can be delivered.
func (s *Stream) outboxDropped() bool { return s.err != nil || s.peerClosed }

// dropOutbox frees the outbox, or leaves that to the Fill that is copying from it.
func (s *Stream) dropOutbox() {
	if !s.filling {
		s.outbox.clear()
	}
	s.refundUnlessWriting()
}

// Acked implements [ep.Stream].
func (s *Stream) Acked() {
	s.unacked--
	s.sendHeld()
	if s.unacked == 0 && s.sentFlags&(wire.FlagClosed|wire.FlagReset) != 0 {
		s.finish()
	}
}
