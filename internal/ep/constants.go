package ep

import "time"

// BusyLoad is the [Endpoint.Load] from which a further endpoint is worth having.
const BusyLoad = 4

const (
	// Every endpoint owns these buffers of the least size for life, so it works
	// however full the pool is. All others are borrowed.
	ownReceives = 6
	ownSends    = 2

	// maxRing is the most bytes of receives that one endpoint posts.
	maxRing = 2 << 20
	// reviewPeriod is how long a ring stays larger than its traffic needs.
	reviewPeriod = 500 * time.Millisecond

	// minLoan is the least frame that is cheaper to lend to a stream than to copy.
	minLoan = 3 << 10
	// shortFrame is the largest frame that goes ahead of longer ones, and that may
	// wait for a loaded shard's next round.
	shortFrame = 8 << 10

	// askEvery is the least time between two like questions to the transport.
	askEvery = 5 * time.Millisecond

	// Providers on sockets queue injected messages without limit. One send that
	// must complete after each injectRun lets the ring push back on those too.
	injectRun = 256
)
