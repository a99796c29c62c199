package ep

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// A roundTrip times the peer's acknowledgements, one at a time. Only the least time says
// how long the path is: others include queues, and a peer that was busy.
type roundTrip struct {
	timed       uint64 // the message that is being timed, or 0
	timedFrom   progress.Time
	least, last time.Duration // They are 0 before the first answer.
}

func (r *roundTrip) start(message uint64, now progress.Time) {
	if r.timed == 0 {
		r.timed, r.timedFrom = message, now
	}
}

func (r *roundTrip) end(acked uint64, now progress.Time) {
	if r.timed == 0 || r.timed > acked {
		return
	}
	r.timed, r.last = 0, max(now-r.timedFrom, 1)
	if r.least == 0 || r.last < r.least {
		r.least = r.last
	}
}

// due reports whether a stream's frame should ask for an acknowledgement, so
// that a busy endpoint's estimate is recent.
func (r *roundTrip) due(now progress.Time) bool {
	return r.timed == 0 && (r.last == 0 || now-r.timedFrom >= retimeEvery)
}
