package progress

import "time"

const (
	// leaseTime is how long a shard may go unwatched after a poll.
	leaseTime = time.Millisecond
	// While others wait, the poller must first have come back within promptReturn for trustedReturns times in a row.
	promptReturn   = 100 * time.Microsecond
	trustedReturns = 8
)

// A lease lets wake-ups stay off between one waiter's polls, or each message of a stream
// would cost a system call. The rows roundtrip and beside-idle show the need. It reads no clock.
type lease struct {
	holder  *Waiter
	returns int
	leftAt  Time
	granted bool
}

// enter notes that a waiter begins to poll.
func (l *lease) enter(w *Waiter, now Time) {
	if l.returns++; w != l.holder || now-l.leftAt > promptReturn {
		l.holder, l.returns = w, 0
	}
}

// leave notes that it stops, and whether it is the only one that waits.
func (l *lease) leave(now Time, alone bool) {
	l.leftAt, l.granted = now, alone || l.returns >= trustedReturns
}

// revoke ends the lease, and cancel also the trust that its holder has earned.
func (l *lease) revoke() { l.granted = false }
func (l *lease) cancel() { *l = lease{} }

// end returns until when the shard may go unwatched, or 0.
func (l *lease) end() Time {
	if !l.granted {
		return 0
	}
	return l.leftAt + leaseTime
}
