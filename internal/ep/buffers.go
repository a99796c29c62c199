package ep

import (
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// An operation is a buffer that is posted, or about to be.
type operation struct {
	buf  *ring.Buf
	own  bool // The buffer is one of the endpoint's own, and not borrowed.
	done bool
	// The message lies at start in the buffer.
	start, len int
	err        error  // why a receive has failed
	upTo       uint64 // of a send: the count of messages up to this one
}

func (op operation) message() []byte { return op.buf.Bytes[op.start:][:op.len] }

// body returns the room for frames in a message of up to limit bytes.
func (op operation) body(limit int) []byte {
	return op.buf.Bytes[wire.HeaderLen:min(limit, len(op.buf.Bytes))]
}

func (e *Endpoint) takeOwnBuffers() error {
	for i := range ownReceives + ownSends {
		buf, err := e.shard.Pool().Reserve()
		if err != nil {
			return err
		}
		e.ringBytes += buf.Size()
		if i < ownReceives {
			e.spareReceives = append(e.spareReceives, buf)
		} else {
			e.spareSends = append(e.spareSends, buf)
		}
	}
	return nil
}

func (e *Endpoint) releaseBuffers() {
	for e.receives.Len() > 0 {
		e.putBack(e.receives.Pop(), &e.spareReceives)
	}
	for e.sends.Len() > 0 {
		e.putBack(e.sends.Pop(), &e.spareSends)
	}
	e.putBack(e.unsent, &e.spareSends)
	for _, buf := range append(e.spareReceives, e.spareSends...) {
		buf.Release()
	}
	for _, buf := range e.lent { // Nothing writes to it again, so the peer can go on reading.
		buf.Release()
	}
	clear(e.lent)
	e.lentBytes = 0
	e.unsent, e.spareReceives, e.spareSends, e.ringBytes = operation{}, nil, nil, 0
}

func (e *Endpoint) receiveBuffer() operation { return e.buffer(e.size, &e.spareReceives) }

// maySend reports whether the send ring has room. If not, a completion is on its way.
func (e *Endpoint) maySend() bool {
	most := e.provider.MaxInFlight
	if !e.provider.Spec.KernelSockets { // Otherwise a send completes without a round trip.
		most = max(most, e.pathBytes())
	}
	return e.sends.Len() < e.provider.Spec.Depth && e.inFlight < most
}

// sendBuffer finds a buffer for a message of up to size bytes. If there is
// none, a completion is on its way.
func (e *Endpoint) sendBuffer(size int) operation {
	return e.buffer(ring.Fit(size-ring.Headroom), &e.spareSends)
}

// buffer returns a buffer as near to size as can be had, or none. Among those
// of the least size, the endpoint's own come first.
func (e *Endpoint) buffer(size int, spare *[]*ring.Buf) operation {
	if buf := e.borrow(size, 2*ring.MinBuf); buf != nil {
		return e.borrowed(buf)
	}
	if last := len(*spare) - 1; last >= 0 {
		buf := (*spare)[last]
		*spare = (*spare)[:last]
		return operation{buf: buf, own: true}
	}
	return e.borrowed(e.borrow(ring.MinBuf, ring.MinBuf))
}

// borrowed counts a buffer, which may be nil, as the rings' until putBack.
func (e *Endpoint) borrowed(buf *ring.Buf) operation {
	if buf != nil {
		e.ringBytes += buf.Size()
	}
	return operation{buf: buf}
}

// borrow returns the largest buffer to be had of size down to least, or nil.
func (e *Endpoint) borrow(size, least int) *ring.Buf {
	for ; size >= least; size /= 2 {
		if buf := e.shard.Pool().Borrow(size); buf != nil {
			e.setGrown(true)
			return buf
		}
	}
	return nil
}

func (e *Endpoint) putBack(op operation, spare *[]*ring.Buf) {
	switch {
	case op.buf == nil:
	case op.own:
		*spare = append(*spare, op.buf)
	default:
		e.ringBytes -= op.buf.Size()
		op.buf.Release()
	}
}
