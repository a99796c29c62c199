package ofilane

import "time"

const (
	// Every endpoint owns these buffers of the least size for life, so it works
	// however full the pool is. All others are borrowed.
	ownReceives = 6
	ownSends    = 2

	// shortRing is the most bytes of receives that one endpoint posts on a short
	// path. A longer one gets what pathRate, in bytes a microsecond, fills in a round trip.
	shortRing = 2 << 20
	pathRate  = 2000

	// A frame is lent to its stream only if it fills one part in loanShare of its buffer.
	loanShare = 8

	// ackDelay is how long a payload may go unacknowledged before the peer is asked.
	ackDelay = 50 * time.Millisecond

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
