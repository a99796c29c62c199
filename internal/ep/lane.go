package ep

import (
	"math"
	"time"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// A Lane carries an endpoint's messages to its peer, reliably and in order. The messages that the
// endpoint packs are numbered from 1, so a message's number is also the count of those up to it.
//
// The endpoint passes on to its lane all calls that it gets from the shard. In Flush, the lane has
// [Endpoint.Pack] fill the messages that it has room for. It gives those that arrive to [Endpoint.Receive].
type Lane interface {
	progress.Member
	// BorrowParcel is [Link.BorrowParcel].
	BorrowParcel(size int) Parcel
	// Has reports whether so many messages have come to the given stage.
	Has(upTo uint64, stage Stage) bool
	// Hurry says that somebody waits for that. The lane calls [Endpoint.NoteMoved] whenever it may be so.
	Hurry(upTo uint64, stage Stage)
	// Probe asks for a sign of life.
	Probe()
	// SetIdle says whether the endpoint can do without a goroutine.
	SetIdle(bool)
	Status() LaneStatus
}

// A Stage is how far a message has got.
type Stage uint8

// These are the stages, in order.
const (
	// Sent: the message needs nothing more of this process, unless the network fails just then.
	Sent Stage = iota
	// Ending: that is as sure as the lane can be without the peer's process.
	Ending
	// Safe: the message arrives whatever becomes of this process.
	Safe
	// Arrived: the peer's host has it, so it no longer depends on any path either.
	Arrived
)

// AllFrames stands for every message, and for the last frames of streams that have not been packed.
// A lane has those if the peer would take an exit of this process for the end of each stream.
const AllFrames uint64 = math.MaxUint64

// A Spiller is a lane that can use control sockets.
type Spiller interface {
	UseSockets(in, out control.Socket)
	// Succeed exchanges endpoints with another lane, and carries on with the messages and the sockets
	// of that. The dialer leads: the listener writes to the new sockets only once the dialer has.
	Succeed(former Spiller, leads bool)
}

// LaneStatus is what a lane knows about its peer and its messages.
type LaneStatus struct {
	// Heard is when there last was a sign of life from the peer's process or its host.
	Heard progress.Time
	// StuckSince is when the messages that somebody waits for last moved, or 0 if none wait.
	StuckSince progress.Time
	// Unacked is set if the peer's host may lack a message.
	Unacked bool
	// Spilling is set while messages go by a control socket, either way, and Broken if the fabric has closed.
	Spilling, Broken bool
	// Complete is set if all has arrived that a peer which has left had sent.
	Complete bool
	// RingBytes is the registered memory that the lane holds.
	RingBytes int
	RoundTrip time.Duration // of the last message that asked for an answer, or 0
}

// A Lender is a lane, as it lets streams keep the frames of a message where they lie.
type Lender interface {
	// Lend returns nil if the frame has to be copied. last says that it ends its message.
	Lend(frame []byte, last bool) *ring.Buf
}

// MinLoan is the least frame that is cheaper to lend to a stream than to copy.
const MinLoan = 3 << 10
