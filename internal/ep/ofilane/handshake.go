package ofilane

import (
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// Call makes a slow call of the handshake on the libfabric endpoint, unless the lane has ended. It takes the lock.
func (l *Lane) Call(f func(ofi.Endpoint) error) (err error) {
	if !l.slot.Call(func() { err = f(l.raw) }) {
		return l.endpoint.Err() // That changes no more.
	}
	return err
}

// Raw returns the libfabric endpoint, for the quick calls of a lane that has not ended.
func (l *Lane) Raw() ofi.Endpoint { return l.raw }

// PostReceives posts the first receives.
func (l *Lane) PostReceives() error {
	l.replenish()
	return l.endpoint.Err()
}

// Offer returns the credit for this end's greeting: all that it has posted.
func (l *Lane) Offer() int {
	l.inbound.Advertise(l.receives.Len())
	return l.inbound.Known()
}

// Greeted takes note of the peer's greeting.
func (l *Lane) Greeted(g wire.Greeting) { l.outbound.Grant(int(g.Credit), wire.MinReceive) }

// Open ends the handshake with success.
func (l *Lane) Open() {
	l.start()
	l.endpoint.FinishHandshake()
	l.deliver() // Messages can complete before the event is read.
}

// OpenOnAnswer lets messages flow, and has the answer to this end's first one end the
// handshake. The end that has credit begins, and so is the first to finish. That must
// be the listener: a dialer may write, close and exit as soon as it has finished.
func (l *Lane) OpenOnAnswer() {
	l.start()
	l.owes.askAck = l.outbound.Left() > 0
	l.deliver() // The peer's first message can complete before this end gets here.
	l.shard.PollSoon()
}

func (l *Lane) start() {
	l.endpoint.Start()
	l.trusted, l.heard = l.endpoint.IsOpen(), l.shard.Now()
}
