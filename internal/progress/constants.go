package progress

import "time"

// These decide how long a shard may go unwatched.
const (
	// lease is how long the shard's goroutine stays out of the way after a caller
	// has polled, if nobody depends on it. Callers that keep polling renew it, so
	// that wake-ups are not turned on only to be turned off again.
	lease = 10 * time.Millisecond
	// shortLease takes its place while others are parked, once callers have come
	// back within promptReturn for trustedReturns times in a row.
	shortLease     = time.Millisecond
	promptReturn   = 100 * time.Microsecond
	trustedReturns = 8
	// It also does for dialPeriod after a peer has opened a link, since dials come in runs.
	dialPeriod = 100 * time.Millisecond

	// A shard is crowded for crowdPeriod after it has woken two waiters within as long.
	crowdPeriod = time.Millisecond

	// gatherWrites is how many writes wait for each other while woken goroutines have yet to run.
	gatherWrites = 8

	// eventsEvery is how often a poller looks for connection events.
	eventsEvery = time.Millisecond

	// No event says when a provider that refused an operation will take it,
	// so the shard polls, ever more slowly.
	firstRetry, lastRetry = 50 * time.Microsecond, 20 * time.Millisecond
)

// These decide whether a wait polls, and for how long. The shares divide a Spin's limit.
const (
	// livelyPeriod is the longest time between two waits of a lively conversation.
	livelyPeriod = time.Millisecond
	// A spin sits through this share of silence, by the kind of conversation.
	livelyShare, quietShare = 2, 10
	// dearShare takes their place while the CPU cannot be yielded.
	dearShare = 25

	// A success earns gainShare, up to maxSavings limits in all. A wait that sits
	// out pays off restShare of the debt or, while parking is dear, dearRestShare.
	gainShare, maxSavings    = 10, 8
	restShare, dearRestShare = 200, 4

	// longRun is how long a goroutine polls without going through the scheduler.
	// The runtime would force it to after 10 ms.
	longRun = 7500 * time.Microsecond
	// roundsPerYield is how many rounds the shard's goroutine works before it yields its P.
	roundsPerYield = 4
	// freePolling is how long a spin lasts before it counts against the processors.
	freePolling = 5 * time.Microsecond
	// coresPeriod is how often the number of processors is read.
	coresPeriod = 20 * time.Millisecond
)

// These decide when a spin yields. Either yield can set Go's idle threads
// searching for work, which costs more than a fast fabric's round trip.
const (
	// A silent spin yields its P and its CPU at these intervals.
	yieldPEvery, yieldCPUEvery = 50 * time.Microsecond, 100 * time.Microsecond

	// When other goroutines have written during a spin, the next eagerWaits
	// begin with eagerYields yields of the P: the request is probably theirs to send.
	eagerWaits, eagerYields = 4, 4
	// maxSharedWaits is the most waits that take the peer to be on this CPU,
	// before one looks whether it still is.
	maxSharedWaits = 1023

	// A yield of the CPU that lasts yieldTaken ran another thread. If it lasts
	// yieldContended, that had real work, and others will for contendedPeriod.
	yieldTaken, yieldContended = 5 * time.Microsecond, 50 * time.Microsecond
	contendedPeriod            = 3 * time.Millisecond

	// A yield is dear if it lasts about a time slice of Go's or of the kernel's,
	// after usefulWork is taken off for each flush that others asked for meanwhile.
	dearP, dearCPU = 5 * time.Millisecond, 1500 * time.Microsecond
	usefulWork     = 50 * time.Microsecond
	// Dear yields may take one part in dearRatio of the time, and dearBurst at
	// once. One of them rules out others for maxDearPeriod at most.
	dearRatio     = 8
	dearBurst     = 5 * time.Millisecond
	maxDearPeriod = time.Second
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

	// retireDelay keeps an empty shard for the next connection.
	retireDelay = 30 * time.Second
	// dormantDelay is how long a shard keeps its goroutine with no active member.
	// It then looks at the idle ones after firstLook, and ever more rarely.
	dormantDelay, firstLook = 100 * time.Millisecond, 500 * time.Millisecond
	// trimPeriod is how long unused memory stays registered.
	trimPeriod = 500 * time.Millisecond
)
