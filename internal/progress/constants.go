package progress

import "time"

// These keep a shard from going unwatched.
const (
	// eventsEvery is how often a poller looks for connection events.
	eventsEvery = time.Millisecond

	// No event says when a provider that refused an operation will take it,
	// so the shard polls, ever more slowly.
	firstRetry, lastRetry = 50 * time.Microsecond, 20 * time.Millisecond

	// coresPeriod is how often the number of processors is read.
	coresPeriod = 20 * time.Millisecond
)

// These size shards, and end them.
const (
	// The first minSpread cores get a shard each, and larger hosts one for every
	// two cores, which is how many can poll at once.
	minSpread = 8
	// slowPollShard is the size of a shard whose polls visit every endpoint.
	slowPollShard = 48
	// smallPinnedShard is the size of a device's first shards. Hardware pins a
	// completion queue, and rounds it up to the next power of two: a few
	// connections must not pay for a large one.
	smallPinnedShard = 63
	// completionSize is the memory that an entry of such a queue pins.
	completionSize = 64

	// idleDelay is how long a shard keeps its goroutine with no active member. It then closes
	// if it is empty, and otherwise looks at its members after firstLook, and ever more rarely.
	idleDelay, firstLook = 100 * time.Millisecond, 500 * time.Millisecond
	// trimPeriod is how long unused memory stays registered.
	trimPeriod = 500 * time.Millisecond
)
