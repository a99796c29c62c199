package ofilane

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// sizer fits an endpoint's receive ring to what the peer has to send.
type sizer struct {
	size, depth int // of the receives to post

	// These say what the peer has asked for since the last review.
	wanted  int
	starved bool

	grown    bool
	share    int // the bytes that the ring may take, or 0 if not worked out
	reviewAt progress.Time
	askDrain bool // The next message asks the peer to use up our receives.
}

func (l *Lane) noteDemand(h wire.Header) {
	starved := h.Flags&wire.FlagStarved != 0
	if h.Want <= max(l.wanted, ring.MinBuf) && (l.starved || !starved) {
		return
	}
	l.wanted, l.starved = max(l.wanted, h.Want), l.starved || starved
	l.setGrown(true)
	l.askAck = l.askAck || starved // The answer tells how long the path is.
	l.enlarge()
}

// refit follows a change in what the ring may take.
func (l *Lane) refit() {
	l.share = 0
	if l.grown {
		l.enlarge()
	}
}

// enlarge fits the ring to what the peer has asked for. Only a review shrinks it.
func (l *Lane) enlarge() { l.resize(max(l.size, l.wanted), l.starved || l.depth > ownReceives) }

// pathBytes returns what has to be in flight to fill the path.
func (l *Lane) pathBytes() int {
	return int(min(l.endpoint.LeastRoundTrip(), time.Second)/time.Microsecond) * pathRate
}

func (l *Lane) resize(size int, deep bool) {
	if l.share == 0 {
		// Half of the endpoint's share of the budget is for its sends and loans.
		l.share = min(max(shortRing, l.pathBytes()), max(l.shard.Pool().FairShare()/2, 1))
	}
	l.size = max(ring.MinBuf, min(size, l.provider.MaxMessage))
	for l.size > ring.MinBuf && l.size*ownReceives > l.share {
		l.size /= 2
	}
	l.depth = ownReceives
	if deep {
		l.depth = max(ownReceives, min(l.share/l.size, l.provider.Spec.Depth))
	}
}

func (l *Lane) setGrown(grown bool) {
	if grown == l.grown {
		return
	}
	l.grown = grown
	l.endpoint.SetBulk(grown)
	if grown {
		l.scheduleReview()
	}
}

func (l *Lane) scheduleReview() {
	l.reviewAt = progress.Coarse(l.shard.Now(), ep.ReviewPeriod)
	l.slot.Schedule(l.reviewAt)
}

// review shrinks the ring to what the last period needed. A posted receive
// cannot be cancelled, so the peer is asked to use up the surplus ones.
func (l *Lane) review() {
	l.reviewAt, l.share = progress.Never, 0
	l.resize(l.wanted, l.starved)
	l.wanted, l.starved = 0, false

	idle := l.size == ring.MinBuf && l.depth == ownReceives
	if idle && l.ringBytes == (ownReceives+ownSends)*ring.MinBuf {
		l.setGrown(false)
		return
	}
	for i := 0; idle && i < l.receives.Len(); i++ {
		l.askDrain = l.askDrain || !l.receives.At(i).own
	}
	l.slot.MarkDirty()
	l.scheduleReview()
}
