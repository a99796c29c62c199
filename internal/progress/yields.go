package progress

import "time"

const (
	// A yield that lasts yieldTaken ran somebody else. If one of the CPU lasts yieldContended, other threads
	// have real work, and polls yield to them at once for contendedPeriod. The row grpc-1 shows the need.
	yieldTaken, yieldContended = 5 * time.Microsecond, 50 * time.Microsecond
	contendedPeriod            = 3 * time.Millisecond
	// maxSharedWaits is the most polls that take the peer to be on this CPU, before one looks again. The row one-core shows the need.
	maxSharedWaits = 1023

	// A yield is dear if it lasts about a time slice of Go's or of the kernel's, after the useful work is taken
	// off for each write meanwhile. The rows busy-upload and busy-host show the need, and http-300 that for the work.
	dearP, dearCPU     = 5 * time.Millisecond, 1500 * time.Microsecond
	usefulP, usefulCPU = time.Millisecond, 50 * time.Microsecond
	// Dear yields may take one part in dearRatio of the time, and dearP at once.
	dearRatio = 8
)

// yields learns, for one shard, what each way of yielding costs. It reads no clock.
//
// runtime.Gosched behind computing goroutines takes 10 ms or more, and
// sched_yield behind busy processes gives a time slice away. Nothing tells
// beforehand, so each yield is timed.
type yields struct {
	p, cpu         yieldCost
	contendedUntil Time
	// The next sharedLeft polls take the peer to be on this CPU. That many were sharedWaits when it was last found there.
	sharedLeft, sharedWaits int
	// eager counts the polls that are still to begin by yielding the P.
	eager int
}

// A yieldCost says until when one way of yielding has used up its share of time.
type yieldCost struct{ dearUntil Time }

func (c *yieldCost) dear(now Time) bool { return now < c.dearUntil }

func (c *yieldCost) note(start, end Time, dear time.Duration) {
	if end-start > dear {
		from := max(c.dearUntil, end-dearRatio*dearP)
		c.dearUntil = min(from+dearRatio*(end-start), end+time.Second) // A process that was paused must poll again.
	}
}

// noteP and noteCPU take a yield that lasted from start to end, during which the shard's goroutines made so many writes.
func (y *yields) noteP(start, end Time, writes int) {
	y.p.note(start, end, dearP+time.Duration(writes)*usefulP)
}

func (y *yields) noteCPU(start, end Time, writes int) {
	y.cpu.note(start, end, dearCPU+time.Duration(writes)*usefulCPU)
	if end-start > yieldContended {
		y.contendedUntil = end + contendedPeriod
	}
}

// sharesCPU is called for each poll, and reports whether that is to yield its CPU at once.
func (y *yields) sharesCPU(now Time) bool {
	y.sharedLeft--
	return y.sharedLeft >= 0 || now < y.contendedUntil
}

// noteShared follows a poll that held its CPU back, and says whether its
// message came only when it let go. Then the peer needs this CPU to answer.
func (y *yields) noteShared(shared bool) {
	if y.sharedWaits = min(2*y.sharedWaits+1, maxSharedWaits); !shared {
		y.sharedWaits = 0
	}
	y.sharedLeft = y.sharedWaits
}

// beginPoll reports whether that is to be eager.
func (y *yields) beginPoll() bool {
	y.eager--
	return y.eager >= 0
}

func (y *yields) noteWrites() { y.eager = eagerYields }
