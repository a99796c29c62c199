package progress

import "time"

// A Cause is what a goroutine waits for. Each has a [spin] of its own, since they differ in how soon they end.
type Cause uint8

// These are the causes.
const (
	ForAnswer Cause = iota // It has sent something, and reads.
	ForData                // It reads, and has sent nothing. In a net/http server, nothing comes then.
	ForRoom                // It writes.
	forDials
	numCauses
)

// These are in units of a poll's limit. The rows open-* and grpc-1 pull them in opposite directions.
const (
	// A poll that finds something has saved a sleep, which is worth so much less on a ring and on libfabric.
	ringGainShare, fabricGainShare = 6, 3
	// A silence that outlasts the limit costs penalty more, since it marks requests that come at random.
	penalty = 8
	// A spin starts with stake, and saves up to maxSavings, with which it outlasts a few slow answers.
	stake, maxSavings = 2, 24
)

// A spin that has lost its stake gets another after firstRest waits, at the next multiple of firstPause. Both ends then
// try at once, as they must: a poll does not pay while its peer sleeps. Each further loss doubles both, up to maxLosses times.
const firstRest, firstPause, maxLosses = 2, time.Second / 512, 5

// A spin learns whether polling pays, from a balance of the time that it has saved and burnt. It reads no clock.
type spin struct {
	balance       time.Duration
	losses, rests int
	retryAt       Time
}

// due is called for each wait, and reports whether it should poll.
func (sp *spin) due(now Time, limit time.Duration) bool {
	if !sp.solvent() {
		if sp.rests--; sp.rests <= 0 && now >= sp.retryAt {
			sp.restake(limit)
		}
	}
	return sp.solvent()
}

func (sp *spin) restake(limit time.Duration) { sp.balance = max(sp.balance, stake*limit) }

func (sp *spin) solvent() bool { return sp.balance > 0 }

// add takes a gain or a loss.
func (sp *spin) add(now Time, limit, gain time.Duration) {
	was := sp.solvent()
	switch sp.balance += gain; {
	case sp.balance >= maxSavings*limit:
		sp.balance, sp.losses = maxSavings*limit, 0
	case was && !sp.solvent():
		pause := firstPause << sp.losses
		sp.rests, sp.retryAt, sp.losses = firstRest<<sp.losses, now.Truncate(pause)+pause, min(sp.losses+1, maxLosses)
	}
}
