package ep

import (
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A Parcel is a payload in registered memory, with room before it for its
// headers. It can be sent from where it lies.
type Parcel struct {
	Buf        *ring.Buf
	Start, End int // in Buf.Bytes
}

// A buffer's headroom is exactly what the headers take.
var _ [ring.Headroom]byte = [wire.Headroom]byte{}

// Payload returns the parcel's bytes.
func (p Parcel) Payload() []byte { return p.Buf.Bytes[p.Start:p.End:p.End] }

// MinParcel is the least payload that is worth a message of its own.
const MinParcel = shortFrame + 1

// BorrowParcel returns room for a payload of about the given size, or less if
// no message could carry that. The result has no Buf if there is none to be had
// now. It never releases the lock.
func (l *Link) BorrowParcel(size int) Parcel {
	e := l.e
	most := referenceSize
	if e.area == nil {
		most = e.messageLimit(e.outbound.LastSize()) - wire.Headroom
	}
	if l.closed || most < MinParcel {
		return Parcel{}
	}
	size = ring.Fit(min(max(size, MinParcel), most))
	buf := e.shard.Pool().BorrowFree(size)
	if buf == nil {
		e.parcelWanted = size
		e.slot.MarkDirty()
		return Parcel{}
	}
	return Parcel{buf, ring.Headroom, ring.Headroom + min(size, most)}
}

// stockParcel registers memory for the next BorrowParcel, if the last found none.
// It may release the lock.
func (e *Endpoint) stockParcel() {
	size := e.parcelWanted
	if size == 0 {
		return
	}
	e.parcelWanted = 0
	if buf := e.shard.Pool().Borrow(size); buf != nil {
		buf.Release()
	}
}

// parcelFits reports whether l's next frame is a parcel that a message of the given size can carry.
func (l *Link) parcelFits(limit int) bool {
	if l.closed || l.e.area != nil {
		return false
	}
	n := l.stream.ParcelLen()
	return n >= MinParcel && wire.Headroom+n <= limit
}

// parcelIsNext reports whether the next message should be the parcel of the
// first link with a long frame. Short frames and parcels take turns.
func (e *Endpoint) parcelIsNext(limit int) bool {
	for e.short.Len() > 0 && (*e.short.At(0)).pending() > shortFrame {
		e.long.Push(e.short.Pop())
	}
	return e.steps.Len() == 0 && (e.short.Len() == 0 || e.parcelWaits) && e.long.Len() > 0 && (*e.long.At(0)).parcelFits(limit)
}

// packParcel makes a message, but for its header, of the parcel that is next.
func (e *Endpoint) packParcel() operation {
	l := e.long.Pop()
	l.queued, e.parcelWaits = false, false
	p, h, ack := l.stream.TakeParcel()
	m := e.borrowed(p.Buf)
	m.start, m.len = p.Start-wire.Headroom, wire.Headroom+p.End-p.Start
	e.sealFrame(m.message()[wire.HeaderLen:], l, h, ack)
	return m
}
