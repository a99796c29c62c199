package stream

import (
	"github.com/fabricnet/fabricnet/internal/copier"
	"github.com/fabricnet/fabricnet/internal/ep"
)

// pieces are bytes in order, as a writer has given them.
type pieces struct {
	first []byte
	rest  [][]byte
	len   int // It may be less than the slices hold.
}

func piecesOf(first []byte, rest [][]byte) pieces {
	p := pieces{first, rest, len(first)}
	for _, b := range rest {
		p.len += len(b)
	}
	return p
}

func (p *pieces) limit(n int) pieces { return pieces{p.first, p.rest, min(p.len, n)} }

// skip drops the first n bytes.
func (p *pieces) skip(n int) {
	for p.len -= n; n > len(p.first); p.first, p.rest = p.rest[0], p.rest[1:] {
		n -= len(p.first)
	}
	p.first = p.first[n:]
}

// copyTo fills dst, which is no longer than p.
func (p *pieces) copyTo(dst []byte, c *copier.Copier) {
	dst = dst[c.Copy(dst, p.first):]
	for i := 0; len(dst) > 0; i++ {
		dst = dst[c.Copy(dst, p.rest[i]):]
	}
}

// An offer is the bytes that a write holds out to the link. The link takes what it can, and
// the writer withdraws the rest before it returns.
type offer struct {
	bytes pieces
	// parcel, if it has a Buf, is where the bytes lie.
	parcel ep.Parcel
	// wantsRoom is set while a write waits for the window with nothing to offer yet.
	wantsRoom bool
	// wantsTurn is set from a write that has given up on the lane until that next takes a frame.
	wantsTurn bool
}

func (o *offer) len() int    { return o.bytes.len }
func (o *offer) waits() bool { return o.bytes.len > 0 || o.wantsRoom }

func (o *offer) make(bytes pieces, parcel ep.Parcel) { o.bytes, o.parcel = bytes, parcel }
func (o *offer) awaitRoom(wants bool)                { o.wantsRoom = wants }
func (o *offer) awaitTurn()                          { o.wantsTurn = true }

// take moves the first bytes to dst.
func (o *offer) take(dst []byte, c *copier.Copier) {
	o.bytes.copyTo(dst, c)
	o.bytes.skip(len(dst))
	o.parcel.Start, o.wantsTurn = o.parcel.Start+len(dst), false
}

// takeParcel takes all the bytes, where they lie.
func (o *offer) takeParcel() ep.Parcel {
	p := o.parcel
	o.bytes, o.parcel, o.wantsTurn = pieces{}, ep.Parcel{}, false
	return p
}

// withdraw ends the offer.
func (o *offer) withdraw() {
	if o.parcel.Buf != nil {
		o.parcel.Buf.Release()
	}
	o.bytes, o.parcel = pieces{}, ep.Parcel{}
}
