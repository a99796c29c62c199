package ep

import (
	"encoding/binary"
	"math/bits"

	"github.com/fabricnet/fabricnet/internal/ring"
)

// docs/protocol.md describes these layouts. Numbers are little-endian.
const (
	headerLen = 12 // starts every message
	prefixLen = 8  // starts every frame in a message: link and length

	// maxCredit bounds the receives that a peer may offer at once.
	maxCredit = 4096
)

// Flags of a message.
const (
	flagAck     = 1 << iota // answer now
	flagDrain               // use up the receives granted so far
	flagStarved             // the sender has more frames than credit
)

// A header carries a channel's whole control state, so a later one makes an
// earlier one moot and nothing ever queues. Counters are modulo 2^16.
type header struct {
	flags    uint8
	want     int    // the size of message that the sender could have filled
	slot     int    // the least size of the receives that limit newly grants
	seq      uint16 // messages sent before this one
	received uint16 // messages received
	limit    uint16 // receives posted
}

func (h header) put(b []byte) {
	b[0], b[1], b[2], b[3] = h.flags, log2(h.want), log2(h.slot), 0
	binary.LittleEndian.PutUint16(b[4:], h.seq)
	binary.LittleEndian.PutUint16(b[6:], h.received)
	binary.LittleEndian.PutUint16(b[8:], h.limit)
	binary.LittleEndian.PutUint16(b[10:], 0)
}

func parseHeader(b []byte) (header, error) {
	if len(b) < headerLen {
		return header{}, Violation("a message of %d bytes is shorter than its header", len(b))
	}
	if b[2] < log2(ring.MinBuf) {
		return header{}, Violation("it offered receives of %d bytes, and the least is %d", 1<<b[2], ring.MinBuf)
	}
	return header{
		flags:    b[0],
		want:     1 << min(b[1], log2(ring.MaxBuf)),
		slot:     1 << min(b[2], log2(ring.MaxBuf)),
		seq:      binary.LittleEndian.Uint16(b[4:]),
		received: binary.LittleEndian.Uint16(b[6:]),
		limit:    binary.LittleEndian.Uint16(b[8:]),
	}, nil
}

func log2(powerOfTwo int) uint8 { return uint8(bits.TrailingZeros(uint(powerOfTwo))) }

func putPrefix(b []byte, link uint32, length int) {
	binary.LittleEndian.PutUint32(b, link)
	binary.LittleEndian.PutUint32(b[4:], uint32(length))
}

// nextFrame splits the first frame off a message's body.
func nextFrame(body []byte) (link uint32, frame, rest []byte, err error) {
	if len(body) < prefixLen {
		return 0, nil, nil, Violation("%d stray bytes follow a message's last frame", len(body))
	}
	link, length := binary.LittleEndian.Uint32(body), binary.LittleEndian.Uint32(body[4:])
	if body = body[prefixLen:]; uint64(length) > uint64(len(body)) {
		return 0, nil, nil, Violation("a frame claims %d bytes, and its message has %d left", length, len(body))
	}
	return link, body[:length], body[length:], nil
}
