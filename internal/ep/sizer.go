package ep

import (
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/ring"
)

const (
	// reviewPeriod is how long a ring stays larger than its traffic needs, and
	// how long an unused slab stays registered.
	reviewPeriod = 500 * time.Millisecond
	// maxRing is the most bytes of receives that one channel posts.
	maxRing = 2 << 20
)

// grownChannels counts the channels that have borrowed, which share the budget.
var grownChannels atomic.Int64

// sizer fits a channel's receive ring to what the peer has to send.
type sizer struct {
	size, depth int // of the receives to post

	// What the peer has asked for since the last review.
	wanted  int
	starved bool

	grown    bool
	share    int // the bytes that the ring may take, or 0 if not worked out
	reviewAt Time
	askDrain bool // the next message asks the peer to use up our receives
}

func (c *channel) noteDemand(h header) {
	starved := h.flags&flagStarved != 0
	if h.want <= max(c.wanted, ring.MinBuf) && (c.starved || !starved) {
		return
	}
	c.wanted, c.starved = max(c.wanted, h.want), c.starved || starved
	c.setGrown(true)
	c.resize(max(c.size, c.wanted), c.starved || c.depth > ownReceives)
}

func (c *channel) resize(size int, deep bool) {
	if c.share == 0 {
		// As much again goes to sends and to loans.
		c.share = int(min(maxRing, max(1, c.shard.pool.Lendable()/(2*max(1, grownChannels.Load())))))
	}
	c.size = max(ring.MinBuf, min(size, c.shard.provider.maxMessage))
	for c.size > ring.MinBuf && c.size*ownReceives > c.share {
		c.size /= 2
	}
	if c.depth = ownReceives; deep {
		c.depth = max(ownReceives, min(c.share/c.size, c.shard.depth))
	}
}

func (c *channel) setGrown(grown bool) {
	if grown == c.grown {
		return
	}
	if c.grown = grown; grown {
		grownChannels.Add(1)
		c.scheduleReview()
	} else {
		grownChannels.Add(-1)
	}
}

func (c *channel) scheduleReview() {
	c.reviewAt = coarse(c.shard.clock(), reviewPeriod)
	c.schedule(c.reviewAt)
}

// review shrinks the ring to what the last period needed. A posted receive
// cannot be cancelled, so the peer is asked to use up the surplus ones.
func (c *channel) review() {
	c.reviewAt, c.share = never, 0
	c.resize(c.wanted, c.starved)
	c.wanted, c.starved = 0, false
	c.shard.scheduleTrim()

	idle := c.size == ring.MinBuf && c.depth == ownReceives
	if idle && c.ringBytes == (ownReceives+ownSends)*ring.MinBuf {
		c.setGrown(false)
		return
	}
	for i := 0; idle && i < c.receives.Len(); i++ {
		c.askDrain = c.askDrain || !c.receives.At(i).own
	}
	c.touch()
	c.scheduleReview()
}
