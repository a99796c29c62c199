package ofilane

import "time"

const (
	// Every endpoint owns these buffers of the least size for life, so it works
	// however full the pool is. All others are borrowed.
	ownReceives = 6
	ownSends    = 4

	// shortRing is the most bytes of receives that one endpoint posts on a short
	// path. A longer one gets more by the port's speed, or by leastPathRate bytes a microsecond.
	shortRing     = 2 << 20
	leastPathRate = 2000

	// A frame is lent to its stream only if it fills one part in loanShare of its buffer.
	loanShare = 8

	// ackDelay is how long a message that nobody waits for may go unacknowledged before the peer is asked.
	ackDelay = 50 * time.Millisecond

	// askEvery is the least time between two like questions to the kernel.
	askEvery = 5 * time.Millisecond

	// refusalLimit is how long an adapter may refuse operations that it has room for. Soft-iWARP
	// does so once the peer has disconnected, and the event that says why has to come first.
	refusalLimit = time.Second

	// Providers on sockets queue injected messages without limit. One send that
	// must complete after each injectRun lets the ring push back on those too.
	injectRun = 256

	// spilledMessage is the largest message that is packed for a socket. It is copied twice under the lock.
	spilledMessage = 64 << 10
	// maxBacklog is more than an honest peer can leave waiting for a socket.
	maxBacklog = 1 << 20

	// lastWords is how long a fabric may be silent after its peer's socket has ended, before it counts as read to the end.
	lastWords = time.Second
)
