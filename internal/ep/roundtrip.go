package ep

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// roundTrip times the peer's answers, one at a time. Only the least time says
// how long the path is: others include queues, and a peer that was busy.
type roundTrip struct {
	timed     uint64 // the count of messages up to the one that is being timed, or 0
	timedFrom progress.Time
	leastTime time.Duration // It is 0 before the first answer.
	lastTime  time.Duration // of the last answer
}

// startTiming follows a message that asks for an answer.
func (e *Endpoint) startTiming() {
	if e.timed == 0 {
		e.timed, e.timedFrom = e.outbound.Sent(), e.shard.Now()
	}
}

func (e *Endpoint) endTiming() {
	if e.timed == 0 || e.timed > e.outbound.Acked() {
		return
	}
	took := max(e.shard.PolledAt()-e.timedFrom, 1)
	if e.leastTime == 0 || took < e.leastTime {
		e.leastTime = took
		e.refit()
	}
	e.timed, e.lastTime = 0, took
}

// timingDue reports whether a stream's frame should ask for an answer, so
// that a busy endpoint's estimate is recent.
func (e *Endpoint) timingDue() bool {
	return e.timed == 0 && (e.lastTime == 0 || e.shard.PolledAt()-e.timedFrom >= retimeEvery)
}

// pathBytes returns what has to be in flight to fill the path.
func (e *Endpoint) pathBytes() int {
	return int(min(e.leastTime, time.Second)/time.Microsecond) * pathRate
}
