package stream

import (
	"encoding/binary"

	"github.com/fabricnet/fabricnet/internal/ep"
)

// headerLen is the size of a frame before its payload. docs/protocol.md has the layout.
const headerLen = 12

// Flags of a frame. The first three take effect after its payload.
const (
	flagFin     = 1 << iota // the sender has finished writing
	flagClosed              // and reads no more either
	flagReset               // it has closed with data unread, so this is no clean end
	flagBlocked             // it has more to write than the window allows
)

// A header carries a stream's whole control state, so nothing ever queues.
type header struct {
	flags uint8
	limit uint64 // the offset up to which the receiver of this frame may write
}

func (h header) put(b []byte) {
	binary.LittleEndian.PutUint32(b, uint32(h.flags))
	binary.LittleEndian.PutUint64(b[4:], h.limit)
}

func parseFrame(b []byte) (header, []byte, error) {
	if len(b) < headerLen {
		return header{}, nil, ep.Violation("a frame of %d bytes is shorter than its header", len(b))
	}
	return header{b[0], binary.LittleEndian.Uint64(b[4:])}, b[headerLen:], nil
}
