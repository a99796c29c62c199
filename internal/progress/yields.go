package progress

import "time"

// yields learns, for one shard, what each way of yielding costs and gains.
// It reads no clock.
//
// runtime.Gosched behind computing goroutines takes 10 ms or more, and
// sched_yield behind busy processes gives a time slice away. Nothing tells
// beforehand, so each yield is timed.
type yields struct {
	p, cpu     yieldCost
	yieldedPAt Time

	contendedUntil Time
	// The next sharedLeft waits take the peer to be on this CPU. That many were
	// sharedWaits when it was last found there.
	sharedLeft, sharedWaits int
}

// A yieldCost says until when one way of yielding has used up its share of time.
type yieldCost struct{ dearUntil Time }

func (c *yieldCost) dear(now Time) bool { return now < c.dearUntil }

// note takes a yield that lasted from start to end, during which the shard's
// own goroutines asked for so many flushes.
func (c *yieldCost) note(start, end Time, flushes int, dear time.Duration) {
	if end-start-time.Duration(flushes)*usefulWork <= dear {
		return
	}
	from := max(c.dearUntil, end-dearRatio*dearBurst)
	c.dearUntil = min(from+dearRatio*(end-start), end+maxDearPeriod)
}

func (y *yields) noteP(start, end Time, flushes int) {
	y.p.note(start, end, flushes, dearP)
	y.yieldedPAt = end
}

func (y *yields) noteCPU(start, end Time, flushes int) {
	y.cpu.note(start, end, flushes, dearCPU)
	if end-start > yieldContended {
		y.contendedUntil = end + contendedPeriod
	}
}

// contended reports whether other threads have had work for this CPU of late.
func (y *yields) contended(now Time) bool { return now < y.contendedUntil }

// noteShared follows a spin that held its CPU back, and says whether its
// message came only when it let go. Then the peer needs this CPU to answer.
func (y *yields) noteShared(shared bool) {
	if shared {
		y.sharedWaits = min(2*y.sharedWaits+1, maxSharedWaits)
	} else {
		y.sharedWaits = 0
	}
	y.sharedLeft = y.sharedWaits
}

// takeShared is called for each spin, and reports whether to take the peer to be on this CPU.
func (y *yields) takeShared() bool {
	if y.sharedLeft == 0 {
		return false
	}
	y.sharedLeft--
	return true
}
