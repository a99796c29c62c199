package ofilane

import (
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A sizer fits an endpoint's receive ring to what the peer has to send.
type sizer struct {
	size, depth       int // of the receives to post
	maxSize, maxDepth int // that the provider allows

	// These say what the peer has asked for since the last review.
	wanted  int
	starved bool
}

// noteDemand reports whether the peer asks for more than it has since the last review.
func (s *sizer) noteDemand(h wire.Header) bool {
	starved := h.Flags&wire.FlagStarved != 0
	if h.Want <= max(s.wanted, ring.MinBuf) && (s.starved || !starved) {
		return false
	}
	s.wanted, s.starved = max(s.wanted, h.Want), s.starved || starved
	return true
}

// enlarge fits the ring to what the peer has asked for, within so many bytes. Only a review shrinks it.
func (s *sizer) enlarge(share int) {
	s.resize(max(s.size, s.wanted), s.starved || s.depth > ownReceives, share)
}

// review shrinks the ring to what the last period needed, and reports whether that is the least.
func (s *sizer) review(share int) (idle bool) {
	s.resize(s.wanted, s.starved, share)
	s.wanted, s.starved = 0, false
	return s.size == ring.MinBuf && s.depth == ownReceives
}

func (s *sizer) resize(size int, deep bool, share int) {
	s.size = max(ring.MinBuf, min(size, s.maxSize))
	for s.size > ring.MinBuf && s.size*ownReceives > share {
		s.size /= 2
	}
	s.depth = ownReceives
	if deep {
		s.depth = max(ownReceives, min(share/s.size, s.maxDepth))
	}
}
