package stream

import (
	"github.com/fabricnet/fabricnet/internal/copier"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These methods give the link the stream's frames.

func (s *Stream) room() int { return s.sendWindow.room(s.link.Credit()) }

// sendable returns how many bytes the link may take from the offer.
func (s *Stream) sendable() int {
	if s.offer.len() == 0 || s.ending.shutWrite { // Then the call that it belongs to is about to fail.
		return 0
	}
	return min(s.offer.len(), s.room())
}

func (s *Stream) mustSayBlocked() bool {
	return s.offer.waits() && !s.ending.shutWrite && s.sendWindow.mustSayBlocked() && s.room() == 0
}

// Pending implements [ep.Stream].
func (s *Stream) Pending() int {
	n := s.sendable()
	if n > 0 || s.windowNews() || s.ending.flagsDue() || s.mustSayBlocked() || s.offer.wantsTurn {
		return wire.FrameHeaderLen + n
	}
	return 0
}

// Fill implements [ep.Stream].
func (s *Stream) Fill(p []byte) (int, wire.FrameHeader) {
	n, wantedTurn := min(len(p), s.sendable()), s.offer.wantsTurn
	s.offer.take(p[:n], s.copier())
	s.shard().Count(progress.BytesCopied, int64(n))
	if wantedTurn {
		s.shard().Wake(&s.writing.waiter)
	}
	return n, s.frame(n)
}

// ParcelLen implements [ep.Stream].
func (s *Stream) ParcelLen() int {
	if s.offer.parcel.Buf == nil || s.sendable() < s.offer.len() {
		return 0
	}
	return s.offer.len()
}

// TakeParcel implements [ep.Stream].
func (s *Stream) TakeParcel() (ep.Parcel, wire.FrameHeader) {
	p := s.offer.takeParcel()
	return p, s.frame(p.End - p.Start)
}

// frame returns the header for n bytes that have just left. If they have filled the window, a further frame says so.
func (s *Stream) frame(n int) wire.FrameHeader {
	h := s.receiveWindow.stamp()
	if n == 0 && s.mustSayBlocked() {
		h.Flags |= wire.FlagBlocked
		s.sendWindow.sayBlocked()
	}
	h.Flags |= s.sendWindow.take(n) | s.ending.takeFlags()
	if n > 0 {
		s.countWritten(n)
		if s.offer.len() == 0 && s.tally.blockedAt != 0 {
			s.shard().Wake(&s.writing.waiter)
		}
	}
	return h
}

// copier returns what fills the lane's buffers. That is the plain copy unless the peer reads them where they lie.
func (s *Stream) copier() *copier.Copier {
	if s.shard().Provider().SharedMemory {
		return s.shard().Copier()
	}
	return nil
}

// Granted implements [ep.Stream].
func (s *Stream) Granted() (waits bool) {
	switch {
	case s.offer.wantsRoom && s.room() > 0:
		s.shard().Wake(&s.writing.waiter)
	case s.sendable() > 0 || s.mustSayBlocked():
		s.link.Ready()
	}
	return s.offer.waits()
}
