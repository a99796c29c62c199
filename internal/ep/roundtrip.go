package ep

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// A RoundTrip times the peer's acknowledgements, one at a time. Only the least time says
// how long the path is: others include queues, and a peer that was busy.
type RoundTrip struct {
	timed       uint64 // the message that is being timed, or 0
	timedFrom   progress.Time
	least, last time.Duration
}

// Least and Last return 0 before the first answer.
func (r *RoundTrip) Least() time.Duration { return r.least }

// Last returns the time of the last answer.
func (r *RoundTrip) Last() time.Duration { return r.last }

// Due reports whether a message should ask for an acknowledgement, so that a busy endpoint's estimate is recent.
func (r *RoundTrip) Due(now progress.Time) bool {
	return r.timed == 0 && (r.last == 0 || now-r.timedFrom >= retimeEvery)
}

// Start follows a message that asks for one.
func (r *RoundTrip) Start(message uint64, now progress.Time) {
	if r.timed == 0 {
		r.timed, r.timedFrom = message, now
	}
}

// End says that the peer has so many messages.
func (r *RoundTrip) End(acked uint64, now progress.Time) {
	if r.timed == 0 || r.timed > acked {
		return
	}
	r.timed, r.last = 0, max(now-r.timedFrom, 1)
	if r.least == 0 || r.last < r.least {
		r.least = r.last
	}
}
