// Package ofilane has the lane on a libfabric endpoint: a send ring and a receive ring of
// registered buffers, and the credit that keeps a message from finding no receive.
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
)

// A Lane is an [ep.Lane] on one libfabric endpoint.
type Lane struct {
	endpoint  *ep.Endpoint
	shard     *progress.Shard
	slot      *progress.Slot
	provider  *provider.Provider
	maxInject int
	raw       ofi.Endpoint // It is nil before Bind, and after Close.

	ringBytes int // of all the buffers that it holds
	receiver
	sender
	sizer
	prober
	delivery
}

// New uses up a reservation in the shard, and makes a lane and its endpoint. It takes the
// lane's own buffers before Bind, so that a listener can still refuse with a reason.
func New(shard *progress.Shard) (*Lane, error) {
	l := &Lane{
		shard: shard, provider: shard.Provider(), maxInject: shard.Domain().Traits().Inject,
		sizer:    sizer{size: ring.MinBuf, depth: ownReceives, reviewAt: progress.Never},
		delivery: delivery{askAt: progress.Never},
	}
	err := l.takeOwnBuffers() // That may release the lock, and the queue may fail meanwhile.
	if err == nil && shard.Err() != nil {
		err = &ep.FabricError{Err: shard.Err()}
	}
	if err != nil {
		l.releaseBuffers()
		shard.Unreserve()
		return nil, err
	}
	l.endpoint = ep.New(shard, l)
	l.slot = l.endpoint.Slot()
	return l, nil
}

// Endpoint returns the endpoint that the lane serves. It needs no lock.
func (l *Lane) Endpoint() *ep.Endpoint { return l.endpoint }

// Close implements [progress.Member]. Buffers go back only once the libfabric
// endpoint is closed: nothing else says that the provider has let go of them.
func (l *Lane) Close() {
	if raw := l.raw; raw != nil {
		l.raw = nil
		l.shard.Blocking(raw.Close)
	}
	l.releaseBuffers()
}

// Status implements [ep.Lane].
func (l *Lane) Status() ep.LaneStatus {
	st := ep.LaneStatus{
		Answered: l.answered, Heard: l.heard, Safe: max(l.outbound.Acked(), l.flushed), RingBytes: l.ringBytes,
		MayOverdraw: l.inbound.Overdraft, Overdrawn: l.outbound.Overdrawn(),
	}
	if l.raw != nil && l.lastFramed > l.outbound.Acked() {
		const step = 16 << 10
		st.Progress = min(l.acknowledged(), l.framedBytes) / step
	}
	return st
}

// Tick implements [progress.Member].
func (l *Lane) Tick(now progress.Time) {
	if now >= l.reviewAt {
		l.review()
	}
	if now >= l.askAt {
		l.askLate()
	}
	l.slot.Schedule(min(l.reviewAt, l.askAt))
}

// OnEvent implements [progress.Member].
func (l *Lane) OnEvent(event ofi.Event) {
	errno := syscall.Errno(event.Code)
	switch {
	case event.Kind == ofi.Broken:
		l.endpoint.End(&ep.FabricError{Err: &ofi.Error{Call: "fi_cq_read", Code: event.Code}})
	case event.Kind == ofi.Disconnected:
		l.endpoint.End(syscall.ECONNRESET)
	case event.Kind == ofi.Failed && errno != syscall.ETIMEDOUT && errno != syscall.EADDRNOTAVAIL:
		// Those two report a failed ARP or a failover, which a connection survives.
		l.endpoint.End(brokenBy(&ofi.Error{Call: "fi_eq_read", Code: event.Code, Detail: event.Detail}))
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
		if i := l.wrap(uint64(op) - l.completed); i < l.sends.Len() && (!c.Recv || failed) {
			l.onSend(i, c)
		}
	}
}
