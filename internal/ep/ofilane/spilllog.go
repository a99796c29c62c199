package ofilane

import (
	"bytes"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/ring"
)

const (
	// A log may always hold leastLog, and never more than largestLog, which is more than two kernels take for a peer that is paused.
	leastLog, largestLog = 512 << 10, 16 << 20
	// entryOverhead is about what a message takes in a log beside its bytes.
	entryOverhead = 48
)

// A spillLog keeps the messages that have left the fabric until the peer has them. A socket's path
// can die with its buffer full, and they are then sent again on another.
type spillLog struct {
	quota  *budget.Quota
	bodies ring.Ring[[]byte]
	last   uint64 // the number of the newest
	charge int
}

func (g *spillLog) empty() bool { return g.bodies.Len() == 0 }

// full reports whether no further message should be packed.
func (g *spillLog) full() bool {
	return g.charge >= leastLog && g.charge >= min(g.quota.Share(g.charge, budget.Unasked), largestLog)
}

// add copies the message that follows the newest, or any if the log is empty.
func (g *spillLog) add(number uint64, body []byte) {
	g.bodies.Push(bytes.Clone(body))
	g.last = number
	g.count(len(body) + entryOverhead)
}

// body returns a message that the log has.
func (g *spillLog) body(number uint64) []byte {
	return *g.bodies.At(g.bodies.Len() - 1 - int(g.last-number))
}

// drop forgets the messages up to a number.
func (g *spillLog) drop(upTo uint64) {
	for !g.empty() && g.last-uint64(g.bodies.Len()) < upTo {
		g.count(-len(g.bodies.Pop()) - entryOverhead)
	}
	if g.empty() {
		g.bodies = ring.Ring[[]byte]{}
	}
}

func (g *spillLog) count(n int) {
	g.charge += n
	g.quota.Charge(n)
}
