package progress

import "time"

const (
	// After a caller has polled for itself, the progress goroutine stays out of
	// the way for a lease, if nobody depends on it meanwhile. Callers that keep
	// polling renew it, so that it is not woken only to be sent back to sleep.
	lease = 10 * time.Millisecond

	// A shard counts as loaded for crowdRounds after a round with frames for
	// several links. Then short writes wait for its next round.
	crowdRounds = 8

	// eventsEvery is how often a shard that never gets as far as sleeping looks
	// for connection events.
	eventsEvery = time.Millisecond

	// No event says when a provider that refused an operation will take it,
	// so the shard polls, ever more slowly.
	firstRetry, lastRetry = 50 * time.Microsecond, 20 * time.Millisecond
)

const (
	// retireDelay keeps an empty shard for the next of a run of short connections.
	retireDelay = 100 * time.Millisecond
	// trimPeriod is how long unused memory stays registered.
	trimPeriod = 500 * time.Millisecond

	// slowPollShard is the size of a shard whose polls visit every endpoint.
	slowPollShard = 48
	// smallPinnedShard is the size of a device's first shards. Hardware pins a
	// completion queue, and rounds it up to the next power of two: a few
	// connections must not pay for a large one.
	smallPinnedShard = 63
)
