package ep

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// BusyLoad is the [Endpoint.Load] from which a further endpoint is worth having.
const BusyLoad = 4

const (
	// Every endpoint owns these buffers of the least size for life, so it works
	// however full the pool is. All others are borrowed.
	ownReceives = 6
	ownSends    = 2

	// shortRing is the most bytes of receives that one endpoint posts on a short
	// path. A longer one gets what pathRate, in bytes a microsecond, fills in a round trip.
	shortRing = 2 << 20
	pathRate  = 2000
	// reviewPeriod is how long a ring stays larger than its traffic needs.
	reviewPeriod = 500 * time.Millisecond

	// minLoan is the least frame that is cheaper to lend to a stream than to copy.
	// It must also fill one part in loanShare of its buffer.
	minLoan, loanShare = 3 << 10, 8
	// shortFrame is the largest frame that goes ahead of longer ones, and that may
	// wait for a loaded shard's next round.
	shortFrame = 8 << 10

	// minFrame is the least room that is worth giving to a frame.
	minFrame = 64

	// A payload above minReference goes through the endpoint's area, if it has
	// one, in pieces of up to referenceSize. Those are small enough to stay in cache.
	minReference, referenceSize = 4<<10 - wire.Headroom, 128 << 10
	// maxLent is the most bytes that an endpoint has out by reference. Those are fewer than [wire.MaxReferences].
	maxLent = 16 << 20
	// References are returned with the next message, or once they name returnBatch bytes.
	returnBatch = 512 << 10

	// creditPatience is how long a closing link with much to send waits before it overdraws.
	creditPatience = 50 * time.Millisecond
	// A FIN with no payload before it gets finPatience to leave. If it has not,
	// those of the next finGap get none, so that a run of closes is never slow.
	finPatience, finGap = 10 * time.Millisecond, 100 * time.Millisecond

	// ackDelay is how long a payload may go unacknowledged before the peer is asked.
	ackDelay = 50 * time.Millisecond

	// retimeEvery is how often a busy endpoint measures its round trip.
	retimeEvery = 5 * time.Second

	// askEvery is the least time between two like questions to the transport.
	askEvery = 5 * time.Millisecond
	// rdmaProbeSilence is the least silence after which the peer's adapter is asked.
	// Soft-iWARP breaks the connection if that reaches it in the middle of a send.
	rdmaProbeSilence = 500 * time.Millisecond

	// refusalLimit is how long an adapter may refuse operations that it has room for. Soft-iWARP
	// does so once the peer has disconnected, and the event that says why has to come first.
	refusalLimit = time.Second

	// Providers on sockets queue injected messages without limit. One send that
	// must complete after each injectRun lets the ring push back on those too.
	injectRun = 256
)
