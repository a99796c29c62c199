package ep

import (
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// An Area is the memory of an endpoint's pool, where its peer maps that too.
type Area interface {
	// OffsetOf returns where bytes of the pool's lie in the area.
	OffsetOf([]byte) int
	// Peer returns the peer's area. The peer can change it at any time.
	Peer() []byte
}

// referrer sends payloads by reference, and keeps track of the peer's.
type referrer struct {
	area      Area
	lent      map[uint32]*ring.Buf // by the offset in the reference that the peer has
	lentBytes int

	foreign      *ring.Foreign
	unreturned   int // the peer's references that have not gone back
	returns      ring.Ring[wire.Reference]
	returnsBytes int  // that returns names
	returnsLate  bool // They have waited for a review.
}

// UseArea has large payloads go by reference. It comes before the endpoint opens.
func (e *Endpoint) UseArea(a Area) {
	e.area, e.lent = a, make(map[uint32]*ring.Buf)
	e.foreign = ring.NewForeign(e.shard.Pool(), e.queueReturn)
}

// packReference takes l's turn with a frame that names its payload. It reports
// false if there is no buffer for that, and may release the lock.
func (e *Endpoint) packReference(room []byte, l *Link) (n int, ok bool) {
	p, h, ack := e.fillParcel(l)
	if p.Buf == nil {
		return 0, false
	}
	if p.End == p.Start { // The stream has lost its data meanwhile.
		p.Buf.Release()
		return e.sealFrame(room[:frameOverhead], l, h, ack), true
	}
	r := wire.Reference{Offset: uint32(e.area.OffsetOf(p.Payload())), Len: uint32(p.End - p.Start)}
	e.lent[r.Offset] = p.Buf
	e.lentBytes += p.Buf.Size()
	e.turnBytes += int(r.Len)
	e.setGrown(true)
	r.Put(room[frameOverhead:])
	h.Flags |= wire.FlagReference
	return e.sealFrame(room[:frameOverhead+wire.ReferenceLen], l, h, ack), true
}

// fillParcel returns l's next payload in a buffer of the pool's, or none.
func (e *Endpoint) fillParcel(l *Link) (p Parcel, h wire.FrameHeader, ack bool) {
	// Nothing takes a reference back from a peer that has stopped.
	if e.lentBytes >= min(maxLent, e.fairShare()) {
		return p, h, false
	}
	if l.stream.ParcelLen() > 0 {
		return l.stream.TakeParcel()
	}
	size := ring.Fit(min(l.pending()-wire.FrameHeaderLen, referenceSize))
	buf := e.borrow(size, min(size, 2*minReference))
	if buf == nil {
		return p, h, false
	}
	if l.pending() == 0 { // Borrowing may have released the lock.
		buf.Release()
		return p, h, false
	}
	n, h, ack := l.stream.Fill(buf.Bytes[ring.Headroom:])
	return Parcel{buf, ring.Headroom, ring.Headroom + n}, h, ack
}

// onReturn takes back a buffer that the peer has finished with.
func (e *Endpoint) onReturn(frame []byte) error {
	r, err := wire.ParseReference(frame)
	if err != nil {
		return err
	}
	buf := e.lent[r.Offset]
	if buf == nil {
		return wire.Violation("it returned offset %d, which it did not have", r.Offset)
	}
	delete(e.lent, r.Offset)
	e.lentBytes -= buf.Size()
	buf.Release()
	return nil
}

// follow returns a loan of the bytes that a frame names.
func (e *Endpoint) follow(reference []byte) (*ring.Buf, error) {
	r, err := wire.ParseReference(reference)
	if err != nil {
		return nil, err
	}
	payload, err := r.In(e.area.Peer())
	if err != nil {
		return nil, err
	}
	if e.unreturned >= wire.MaxReferences {
		return nil, wire.Violation("it has more than %d references out", wire.MaxReferences)
	}
	e.unreturned++
	return e.foreign.Wrap(payload, int(r.Offset)), nil
}

func (e *Endpoint) queueReturn(offset, length int) {
	if e.state != open {
		return
	}
	e.returns.Push(wire.Reference{Offset: uint32(offset), Len: uint32(length)})
	e.returnsBytes += length
	e.setGrown(true) // A review sends what no message has taken along.
	if e.returnsDue() {
		e.slot.MarkDirty()
	}
}

// returnsDue reports whether the references to return are worth a message.
func (e *Endpoint) returnsDue() bool { return e.returnsBytes >= returnBatch || e.returnsLate }

func (e *Endpoint) packReturns(body []byte) (n int) {
	for e.returns.Len() > 0 && len(body)-n >= returnLen {
		wire.PutPrefix(body[n:], 0, wire.ReferenceLen)
		e.returns.Pop().Put(body[n+wire.PrefixLen:])
		e.unreturned--
		n += returnLen
	}
	if e.returns.Len() == 0 {
		e.returnsBytes, e.returnsLate = 0, false
	}
	return n
}

const returnLen = wire.PrefixLen + wire.ReferenceLen
