package ep

import (
	"math"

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

func (e *Endpoint) noteDemand(h wire.Header) {
	starved := h.Flags&wire.FlagStarved != 0
	if h.Want <= max(e.wanted, ring.MinBuf) && (e.starved || !starved) {
		return
	}
	e.wanted, e.starved = max(e.wanted, h.Want), e.starved || starved
	e.setGrown(true)
	e.askAck = e.askAck || starved // The answer tells how long the path is.
	e.enlarge()
}

// refit follows a change in what the ring may take.
func (e *Endpoint) refit() {
	e.share = 0
	if e.grown {
		e.enlarge()
	}
}

// enlarge fits the ring to what the peer has asked for. Only a review shrinks it.
func (e *Endpoint) enlarge() { e.resize(max(e.size, e.wanted), e.starved || e.depth > ownReceives) }

// fairShare returns the most that e's receives may take of the budget. As much
// again goes to its sends and loans.
func (e *Endpoint) fairShare() int {
	return int(min(max(e.shard.Pool().Lendable()/(2*max(e.shard.Budget().Registered.Borrowers(), 1)), 1), math.MaxInt32))
}

func (e *Endpoint) resize(size int, deep bool) {
	if e.share == 0 {
		e.share = min(max(shortRing, e.pathBytes()), e.fairShare())
	}
	e.size = max(ring.MinBuf, min(size, e.provider.MaxMessage))
	for e.size > ring.MinBuf && e.size*ownReceives > e.share {
		e.size /= 2
	}
	e.depth = ownReceives
	if deep {
		e.depth = max(ownReceives, min(e.share/e.size, e.provider.Spec.Depth))
	}
}

func (e *Endpoint) setGrown(grown bool) {
	if grown == e.grown {
		return
	}
	e.grown = grown
	e.updateLoad()
	if grown {
		e.shard.Budget().Registered.AddBorrowers(1)
		e.scheduleReview()
	} else {
		e.shard.Budget().Registered.AddBorrowers(-1)
	}
}

func (e *Endpoint) scheduleReview() {
	e.reviewAt = progress.Coarse(e.shard.Now(), reviewPeriod)
	e.slot.Schedule(e.reviewAt)
}

// review shrinks the ring to what the last period needed. A posted receive
// cannot be cancelled, so the peer is asked to use up the surplus ones.
func (e *Endpoint) review() {
	e.reviewAt, e.share = progress.Never, 0
	e.resize(e.wanted, e.starved)
	e.wanted, e.starved = 0, false
	e.returnsLate = e.returns.Len() > 0

	idle := e.size == ring.MinBuf && e.depth == ownReceives
	if idle && e.ringBytes == (ownReceives+ownSends)*ring.MinBuf && e.returns.Len() == 0 {
		e.setGrown(false)
		return
	}
	for i := 0; idle && i < e.receives.Len(); i++ {
		e.askDrain = e.askDrain || !e.receives.At(i).own
	}
	e.slot.MarkDirty()
	e.scheduleReview()
}
