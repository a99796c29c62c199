package ofilane

import (
	"github.com/fabricnet/fabricnet/internal/ep"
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

func (l *Lane) takeOwnBuffers() error {
	for i := range ownReceives + ownSends {
		buf, err := l.shard.Pool().Reserve()
		if err != nil {
			return err
		}
		l.ringBytes += buf.Size()
		if i < ownReceives {
			l.spareReceives = append(l.spareReceives, buf)
		} else {
			l.spareSends = append(l.spareSends, buf)
		}
	}
	return nil
}

func (l *Lane) releaseBuffers() {
	for l.receives.Len() > 0 {
		l.putBack(l.receives.Pop(), &l.spareReceives)
	}
	for l.sends.Len() > 0 {
		l.putBack(l.sends.Pop(), &l.spareSends)
	}
	l.putBack(l.unsent, &l.spareSends)
	for _, buf := range append(l.spareReceives, l.spareSends...) {
		buf.Release()
	}
	l.unsent, l.spareReceives, l.spareSends, l.ringBytes = operation{}, nil, nil, 0
}

func (l *Lane) receiveBuffer() operation { return l.buffer(l.size, &l.spareReceives) }

// maySend reports whether the send ring has room. If not, a completion is on its way.
func (l *Lane) maySend() bool {
	most := l.provider.MaxInFlight
	if !l.provider.Spec.KernelSockets { // Otherwise a send completes without a round trip.
		most = max(most, l.pathBytes())
	}
	return l.sends.Len() < l.provider.Spec.Depth && l.inFlight < most
}

// sendBuffer finds a buffer for a message of up to size bytes. If there is
// none, a completion is on its way.
func (l *Lane) sendBuffer(size int) operation {
	return l.buffer(ring.Fit(size-ring.Headroom), &l.spareSends)
}

// buffer returns a buffer as near to size as can be had, or none. Among those
// of the least size, the endpoint's own come first.
func (l *Lane) buffer(size int, spare *[]*ring.Buf) operation {
	if buf := l.borrow(size, 2*ring.MinBuf); buf != nil {
		return l.borrowed(buf)
	}
	if last := len(*spare) - 1; last >= 0 {
		buf := (*spare)[last]
		*spare = (*spare)[:last]
		return operation{buf: buf, own: true}
	}
	return l.borrowed(l.borrow(ring.MinBuf, ring.MinBuf))
}

// borrowed counts a buffer, which may be nil, as the rings' until putBack.
func (l *Lane) borrowed(buf *ring.Buf) operation {
	if buf != nil {
		l.ringBytes += buf.Size()
	}
	return operation{buf: buf}
}

// borrow returns the largest buffer to be had of size down to least, or nil.
func (l *Lane) borrow(size, least int) *ring.Buf {
	for ; size >= least; size /= 2 {
		if buf := l.shard.Pool().Borrow(size); buf != nil {
			l.setGrown(true)
			return buf
		}
	}
	return nil
}

func (l *Lane) putBack(op operation, spare *[]*ring.Buf) {
	switch {
	case op.buf == nil:
	case op.own:
		*spare = append(*spare, op.buf)
	default:
		l.ringBytes -= op.buf.Size()
		op.buf.Release()
	}
}

// BorrowParcel implements [ep.Lane].
func (l *Lane) BorrowParcel(size int) ep.Parcel {
	most := l.messageLimit(l.outbound.LastSize()) - wire.Headroom
	if most < ep.MinParcel {
		return ep.Parcel{}
	}
	size = ring.Fit(min(max(size, ep.MinParcel), most))
	buf := l.shard.Pool().BorrowFree(size)
	if buf == nil {
		l.parcelWanted = size
		l.slot.MarkDirty()
		return ep.Parcel{}
	}
	return ep.Parcel{Buf: buf, Start: ring.Headroom, End: ring.Headroom + min(size, most)}
}

// stockParcel registers memory for the next BorrowParcel, if the last found none.
// It may release the lock.
func (l *Lane) stockParcel() {
	size := l.parcelWanted
	if size == 0 {
		return
	}
	l.parcelWanted = 0
	if buf := l.shard.Pool().Borrow(size); buf != nil {
		buf.Release()
	}
}
