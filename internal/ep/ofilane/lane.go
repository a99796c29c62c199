// Package ofilane has the lane on a libfabric endpoint: a send ring and a receive ring of
// registered buffers, and the credit that keeps a message from finding no receive.
//
// The fabric carries what it can take at once. When messages stand still, the lane spills
// them to its control socket, where the kernel delivers them whatever becomes of the process.
// A lane whose fabric has failed does so until another succeeds it.
//
// Unless it says otherwise, every method here needs the lock of the endpoint's shard.
package ofilane

import (
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A Lane is an [ep.Lane] on one libfabric endpoint and its control sockets.
type Lane struct {
	endpoint *ep.Endpoint
	shard    *progress.Shard
	slot     *progress.Slot
	provider *provider.Provider
	traits   ofi.Traits
	raw      ofi.Endpoint
	broken   bool // The fabric takes no more messages.
	closed   bool // raw has been given to the shard to close.
	buffers  buffers

	receives ring.Ring[receive] // They are posted, oldest first.
	inbound  wire.ReceiveCredit
	sizer    sizer
	current  buffer // that has the message which is being parsed
	trusted  bool   // The handshake has let messages flow, and none has been faulty.

	ring      sendRing
	outbound  wire.SendCredit
	flight    flight
	roundTrip ep.RoundTrip
	owes      owed
	ackAsked  uint64 // the last of the fabric's messages that asked for an answer
	injected  int    // messages since the last that will complete
	// refusedAt is when the provider began to refuse operations that it has room for, or zero.
	refusedAt progress.Time

	delivery    delivery
	course      course
	sockets     *sockets // It is nil if there are none.
	log         spillLog
	receipt     receipt
	waker       Waker
	idle, rests bool // The endpoint is idle, and the readers of its sockets rest.

	doubt doubt
	pulse pulse

	heard, probedAt progress.Time

	reviewTimer, lateTimer, quietTimer, courseTimer, receiptTimer, pulseTimer progress.Timer
}

// owed is what the next message has to say, even if it has no frames.
type owed struct {
	ack      bool // The peer wants an answer.
	askAck   bool
	askDrain bool // The peer is to use up our receives.
	// These alone are worth no message.
	ranDry bool // A frame has waited for credit.
	want   int  // the size that a writer could fill
}

// Open uses up a reservation in the shard, and makes a lane and its endpoint. It takes the lock,
// and calls prepare with that. The lane's own buffers come before its libfabric endpoint, so after
// an error a listener can still refuse with a reason.
func Open(shard *progress.Shard, path ofi.Path, prepare func(*Lane)) (*Lane, error) {
	var raw ofi.Endpoint
	own, err := shard.Pool().Reserve(ownReceives + ownSends)
	if err == nil {
		shard.Lock()
		if shard.Err() != nil {
			err = &ep.FabricError{Err: shard.Err()}
		}
		shard.Unlock()
	}
	if err == nil {
		shard.Call(func() { raw, err = shard.Domain().Open(path) })
	}
	shard.Lock()
	defer shard.FlushAndUnlock()
	if err != nil {
		for _, buf := range own {
			buf.Release()
		}
		shard.Unreserve()
		return nil, err
	}
	l := newLane(shard, raw, own)
	if prepare(l); shard.Err() != nil {
		l.endpoint.End(&ep.FabricError{Err: shard.Err()})
	}
	return l, nil
}

func newLane(shard *progress.Shard, raw ofi.Endpoint, own []*ring.Buf) *Lane {
	p := shard.Provider()
	l := &Lane{
		shard: shard, provider: p, traits: shard.Domain().Traits(), raw: raw, flight: flight{limit: firstFlight},
		log:   spillLog{quota: &shard.Budget().Buffered},
		sizer: sizer{size: ring.MinBuf, depth: ownReceives, maxSize: p.MaxMessage, maxDepth: p.Spec.Depth},
	}
	l.buffers, l.ring = buffers{pool: shard.Pool(), onLarge: l.noteGrown}, sendRing{buffers: &l.buffers}
	l.buffers.own(own)
	l.endpoint = ep.New(shard, l)
	l.slot = l.endpoint.Slot()
	l.slot.Bind(raw.ID())
	l.reviewTimer, l.lateTimer = l.slot.NewTimer(l.review), l.slot.NewTimer(l.chase)
	l.quietTimer, l.courseTimer = l.slot.NewTimer(l.tickQuiet), l.slot.NewTimer(l.tickCourse)
	l.receiptTimer, l.pulseTimer = l.slot.NewTimer(l.tickReceipt), l.slot.NewTimer(l.tickPulse)
	return l
}

// Endpoint returns the endpoint that the lane serves. It needs no lock during the handshake.
func (l *Lane) Endpoint() *ep.Endpoint { return l.endpoint }

// Disconnect implements [progress.Member].
func (l *Lane) Disconnect() (closer func()) {
	if l.sockets != nil && !l.endpoint.IsOpen() {
		l.closeSockets()
	}
	if !l.closed {
		closer = l.raw.Close
	}
	l.broken, l.closed = true, true
	return closer
}

// Release implements [progress.Member]. Buffers go back only now that the libfabric
// endpoint is closed: nothing else says that the provider has let go of them.
func (l *Lane) Release() {
	for l.receives.Len() > 0 {
		l.buffers.put(l.receives.Pop().buffer)
	}
	l.ring.release()
	l.buffers.release()
}

// Close implements [progress.Member].
func (l *Lane) Close() { l.log.drop(ep.AllFrames) }

// Status implements [ep.Lane].
func (l *Lane) Status() ep.LaneStatus {
	return ep.LaneStatus{
		Heard: l.heard, StuckSince: l.course.stuckSince, Complete: l.sockets.complete(l.endpoint.Received()),
		Spilling: l.course.way != byFabric || l.sockets.peerSpills(), Broken: l.broken,
		Unacked:   l.endpoint.HasFrames() || l.arrived() < l.endpoint.Packed(),
		RingBytes: l.buffers.bytes, RoundTrip: l.roundTrip.Last(),
	}
}

// Flush implements [progress.Member]. It reposts receives, and sends what the fabric or the socket can take.
func (l *Lane) Flush() {
	l.replenish()
	l.sendOnFabric()
	l.steer()
}

// OnEvent implements [progress.Member].
func (l *Lane) OnEvent(event ofi.Event) {
	errno := syscall.Errno(event.Code)
	switch {
	case event.Kind == ofi.Broken:
		l.breakOff(&ep.FabricError{Err: &ofi.Error{Call: "fi_cq_read", Code: event.Code}})
	case event.Kind == ofi.Disconnected:
		l.breakOff(syscall.ECONNRESET)
	case event.Kind == ofi.Failed && errno != syscall.ETIMEDOUT && errno != syscall.EADDRNOTAVAIL:
		// Those two report a failed ARP or a failover, which a connection survives.
		l.breakOff(brokenBy(&ofi.Error{Call: "fi_eq_read", Code: event.Code, Detail: event.Detail}))
	}
}

// Operations are numbered receives before sends, and then by their count
// modulo the queue's depth, which is a power of two.
func (l *Lane) wrap(n uint64) int      { return int(n) & (l.provider.Spec.Depth - 1) }
func (l *Lane) receiveOp(n uint64) int { return l.slot.Op(l.wrap(n)) }
func (l *Lane) sendOp(n uint64) int    { return l.receiveOp(n) + l.provider.Spec.Depth }

// OnCompletion implements [progress.Member]. It believes only the completions
// that name an operation in flight, of the right kind.
func (l *Lane) OnCompletion(op int, c ofi.Completion) {
	failed := c.Code != 0 // Then the provider may not say which kind it was.
	switch {
	case op < l.provider.Spec.Depth:
		if i := l.wrap(uint64(op) - l.inbound.Received()); i < l.receives.Len() && (c.Recv || failed) {
			l.onReceive(l.receives.At(i), c)
		}
	default:
		if i := l.wrap(uint64(op) - l.ring.completed); i < l.ring.sends.Len() && (!c.Recv || failed) {
			l.onSend(i, c)
		}
	}
}

// Drain implements [progress.Member].
func (l *Lane) Drain() bool { return l.endpoint.HasLinks() && l.trusted }
