package ofilane

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

const (
	// stallTime is how long messages may stand still, beyond what the path explains, before they are spilled.
	stallTime = 5 * time.Millisecond

	// A spill lasts for firstHold at least. One that follows the last within relapse lasts twice
	// as long, up to lastHold, since each try of the fabric costs a stall. The benchmark's row
	// busy-stream-small shows the need.
	firstHold, lastHold, relapse = 8 * time.Millisecond, time.Second, 50 * time.Millisecond
)

// A way is where an endpoint's next messages go.
type way uint8

const (
	byFabric way = iota
	bySocket
	// byNeither: a mark has ended the spill, and the peer has yet to read up to it.
	byNeither
)

// A course decides when a lane leaves the fabric for its socket, and when it returns.
type course struct {
	way          way
	hold         time.Duration
	holdUntil    progress.Time
	triedAt      progress.Time // when the lane last returned
	marks, acked uint8         // that it has sent, and that the peer has counted

	stuckSince progress.Time // It is zero while nothing waits.
	position   uint64        // how far the messages had got by then
	suspected  bool          // Their time is up.
	crept      uint64        // the bytes that the peer's kernel had at the last suspicion
}

// watch notes how far the messages have got, while some wait.
func (c *course) watch(position uint64, now progress.Time) {
	if c.stuckSince == 0 || position != c.position {
		c.stuckSince, c.position, c.suspected = now, position, false
	}
}

// relax notes that none waits.
func (c *course) relax() { c.stuckSince = 0 }

func (c *course) suspect() { c.suspected = true }

// stands reports whether the messages' time is up, and they are still where they were.
func (c *course) stands(position uint64) bool {
	return c.stuckSince != 0 && c.suspected && position == c.position
}

// creeps reports whether the peer's kernel has got further bytes since the last call.
func (c *course) creeps(bytes uint64) bool {
	was := c.crept
	c.crept = bytes
	return bytes != was
}

// stallAt returns when to spill if nothing moves, given the time that the path explains.
func (c *course) stallAt(path time.Duration) progress.Time {
	switch {
	case c.stuckSince == 0 || c.way == bySocket:
		return progress.Never
	case c.way == byNeither: // A socket on a slow path must get to drain in the end.
		path += c.hold / 8
	}
	return c.stuckSince + stallTime + path
}

func (c *course) spill(now progress.Time) {
	if c.way == byNeither || c.triedAt != 0 && now-c.triedAt < relapse {
		c.hold = min(2*c.hold, lastHold)
	} else {
		c.hold = firstHold
	}
	c.way, c.holdUntil, c.stuckSince = bySocket, now+c.hold, 0
}

// mayMark reports whether a spill may end. A peer that is paused gets one mark, and no more.
func (c *course) mayMark(now progress.Time) bool {
	return c.way == bySocket && c.marks == c.acked && now >= c.holdUntil
}

func (c *course) mark() {
	c.way, c.stuckSince = byNeither, 0
	c.marks++
}

// noteMarks takes the peer's count, and reports whether that has brought the lane back to the fabric.
func (c *course) noteMarks(acked uint8, now progress.Time) bool {
	if c.acked = acked; c.way != byNeither || c.acked != c.marks {
		return false
	}
	c.way, c.triedAt, c.stuckSince = byFabric, now, 0
	return true
}
