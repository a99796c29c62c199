package ep

import (
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// A Lane carries an endpoint's messages to its peer, reliably and in order. Messages are
// numbered from 1, so a message's number is also the count of those up to it.
//
// The endpoint passes on to its lane all calls that it gets from the shard. In Flush, the lane
// has [Endpoint.Pack] fill the messages that it has room for. It gives those that arrive to
// [Endpoint.Receive], and reports how far its own have got with the endpoint's Note methods.
type Lane interface {
	progress.Member
	// BorrowParcel is [Link.BorrowParcel].
	BorrowParcel(size int) Parcel
	// AskAck has the message that is being packed ask the peer to acknowledge it at once.
	AskAck()
	// Probe asks for a sign of life.
	Probe()
	// Delivered reports whether so many messages reach the peer even if this process exits.
	// If bare is set, those in doubt carry no payload, and a likelihood is enough.
	Delivered(upTo uint64, bare bool) bool
	Status() LaneStatus
}

// LaneStatus is what a lane knows about its peer and its messages.
type LaneStatus struct {
	// Answered is when there last was a sign of life from the peer's process, and Heard from it or its host.
	Answered, Heard progress.Time
	// Safe counts the messages that are known not to depend on this process any more.
	Safe uint64
	// Progress grows as the peer's host gets the bytes of messages that it has not acknowledged.
	Progress uint64
	// RingBytes is the registered memory that the lane holds.
	RingBytes int
	// MayOverdraw is set if hurried links can send beyond the peer's credit, and Overdrawn while they have.
	MayOverdraw, Overdrawn bool
}

// A Lender is a lane, as it lets streams keep the frames of a message where they lie.
type Lender interface {
	// Lend returns nil if the frame has to be copied. last says that it ends its message.
	Lend(frame []byte, last bool) *ring.Buf
}

// MinLoan is the least frame that is cheaper to lend to a stream than to copy.
const MinLoan = 3 << 10
