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
// now.
func (l *Link) BorrowParcel(size int) Parcel {
	if l.closed {
		return Parcel{}
	}
	l.parcelsFrom = l.Shard()
	return l.e.lane.BorrowParcel(size)
}

// parcelFits reports whether l's next frame is a parcel that a message of the given size can carry.
func (l *Link) parcelFits(limit int) bool {
	if l.closed || l.parcelsFrom != l.Shard() {
		return false
	}
	n := l.stream.ParcelLen()
	return n >= MinParcel && wire.Headroom+n <= limit
}
