package stream

import "github.com/fabricnet/fabricnet/internal/wire"

// opened follows a rise of the peer's limit.
func (s *Stream) opened() {
	if len(s.source) > 0 {
		s.link.Ready()
		if s.sourceFits() {
			s.shard.Wake(&s.writing.waiter)
		}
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
	return !s.shutWrite && len(s.source) > s.room() && s.saidBlocked != s.limit
}

// Pending implements [ep.Stream].
func (s *Stream) Pending() int {
	if s.peerClosed || s.sentFlags&(wire.FlagClosed|wire.FlagReset) != 0 {
		return 0
	}
	if n := s.outbox.len + s.sendable(); n > 0 && !s.held || s.limitDue() || s.closingFlags() != s.sentFlags || s.blockedUntold() {
		return wire.FrameHeaderLen + n
	}
	return 0
}

// Fill implements [ep.Stream].
func (s *Stream) Fill(p []byte) (int, bool) {
	payload := p[wire.FrameHeaderLen:]
	n := s.fillPayload(payload)
	s.granted = max(s.granted, s.allowance())
	h := wire.FrameHeader{Limit: s.granted}
	if s.outboxDropped() { // That happened during the copy, and FIN would hide the loss.
		s.dropOutbox()
		h.Put(p)
		return wire.FrameHeaderLen + n, false
	}
	if s.source != nil && n > 0 && s.sourceFits() {
		s.shard.Wake(&s.writing.waiter)
	}

	ack := false
	if n > 0 && n < len(payload) && n <= maxHeld {
		s.burst++
		ack = s.burst >= burstFrames && s.unacked == 0
	}
	if s.room() == 0 && s.blockedUntold() {
		h.Flags, s.saidBlocked = wire.FlagBlocked, s.limit
	}
	if s.outbox.len == 0 {
		s.sentFlags = s.closingFlags()
		h.Flags |= s.sentFlags
		ack = ack || s.sentFlags&(wire.FlagClosed|wire.FlagReset) != 0
	}
	if ack {
		s.unacked++
	}
	h.Put(p)
	return wire.FrameHeaderLen + n, ack
}

// fillPayload moves bytes from the outbox and then from the source to p.
func (s *Stream) fillPayload(p []byte) int {
	queued := min(len(p), s.outbox.len)
	direct := s.source[:min(len(p)-queued, s.sendable())]
	s.source, s.held = s.source[len(direct):], false
	s.accept(len(direct))
	if queued+len(direct) < unlockedCopy {
		s.outbox.read(p[:queued])
		return queued + copy(p[queued:], direct)
	}

	var room [wire.MaxReceive/chunkSize + 4][]byte
	pieces := append(s.outbox.peek(room[:0], queued), direct)
	s.filling, s.sourceLent = true, len(direct) > 0
	s.shard.Unlocked(func() {
		for _, piece := range pieces {
			p = p[copy(p, piece):]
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
}

// Acked implements [ep.Stream].
func (s *Stream) Acked() {
	s.unacked--
	s.release()
	if s.unacked == 0 && s.sentFlags&(wire.FlagClosed|wire.FlagReset) != 0 {
		s.finish()
	}
}
