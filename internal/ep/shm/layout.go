package shm

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// This file has the layout of an end's file, a memfd that is sealed against shrinking. Only that end writes to it.
//
// It starts with a [control], in native byte order. Segments 0 to 3 are the first four times 16 KiB, less those
// 512 bytes. Segment n, from 4 to 511, is the 128 KiB at n times that. No message may lie in a segment's first
// or last 32 bytes, so the first record is at offset 544. A record has these fields, with their sizes in bytes:
//
//	flags:4 length:4 reserved:4 frames...
//
// The flag 1, ACK, asks for a wake-up once the message is taken. With the flag 2, JUMP, the length is the offset in the
// file of the next record. That is a message in another segment, which the receiver must not hold. Otherwise
// the next record starts at the next offset that is 32 modulo 64.
//
// An end wakes its peer once for each of that one's sleeps: when it has published a message, taken one with ACK,
// or given a segment back to a peer that is starved.

const (
	// A file starts with its base, which an end holds for life: the control words and the small segments.
	smallSegments, smallSize = 4, 16 << 10
	baseSize                 = smallSegments * smallSize

	// Every other segment lies at its number times largeSize. That is small enough to stay in cache.
	segments, largeSize = 512, 128 << 10
	// FileSize is the size of every file. Only the extents that are in use hold pages.
	FileSize = segments * largeSize

	// Memory comes and goes by the extent. The first is the base, and each of the others doubles the segments.
	extents = 8

	cacheLine = 64
	// A record starts so far before the end of a cache line, so that its first payload starts on the
	// next. A segment keeps as much free at its end, for the record that names the next segment.
	recordLead = cacheLine - wire.Headroom
	// maxMessage and maxSmallMessage are the most that a segment holds. The first leaves whole cache lines of payload.
	maxMessage      = largeSize - 2*cacheLine + wire.Headroom
	maxSmallMessage = smallSize - controlSize - 2*recordLead

	// maxUnread is more messages than a ring can hold.
	maxUnread = FileSize / cacheLine
)

// A control is the words that an end publishes. Go's atomic operations are sequentially consistent,
// so on any processor the peer sees the bytes of a message before its count. And of two ends that
// each store a word and then load the other's, one is sure to see the news, so no wake-up is lost.
//
// The words lie two cache lines apart, since processors fetch lines in pairs.
type control struct {
	sent atomic.Uint64 // the messages in this end's ring, from the start
	_    [120]byte
	// received counts the peer's messages that this end has taken.
	received atomic.Uint64
	_        [120]byte
	// returned has a bit for each of the peer's segments, which flips whenever this end gives that back.
	returned [segments / 64]atomic.Uint64
	_        [64]byte
	// asleep is zero while this end polls. Otherwise it numbers the sleep, so that the peer rings once for each.
	asleep atomic.Uint64
	// starved is not zero while this end waits for a segment.
	starved atomic.Uint64
	// ended is not zero if this end has closed the lane, so that the end of its socket is not its exit.
	ended atomic.Uint64
	_     [104]byte
}

const controlSize = int(unsafe.Sizeof(control{}))

func controlOf(base []byte) *control { return (*control)(unsafe.Pointer(&base[:controlSize][0])) }

// A record is the header of a message, or else a jump to the place of the next message.
type record struct {
	flags uint32
	value uint32 // the length of the message's body, or the offset in the file to jump to
}

// These are the flags of a record.
const (
	flagAck = 1 << iota // The sender wants to be woken once the message has been taken.
	flagJump
)

func (r record) put(b []byte) { binary.LittleEndian.PutUint64(b, uint64(r.flags)|uint64(r.value)<<32) }

func readRecord(b []byte) record {
	word := binary.LittleEndian.Uint64(b)
	return record{uint32(word), uint32(word >> 32)}
}

// nextRecord returns where the record lies that follows a message which ends at the given offset.
func nextRecord(end int) int { return (end-recordLead+cacheLine-1)&^(cacheLine-1) + recordLead }

// A segment is the number of one.
type segment int

// segmentAt returns the segment in which a record can start at the given offset of a file.
func segmentAt(offset uint32) (s segment, ok bool) {
	s = segment(offset / largeSize)
	if offset < baseSize {
		s = segment(offset / smallSize)
	}
	return s, s < segments && s.first() <= int(offset) && int(offset) <= s.limit()
}

func (s segment) small() bool { return s < smallSegments }

func (s segment) size() int {
	if s.small() {
		return smallSize
	}
	return largeSize
}

func (s segment) offset() int { return int(s) * s.size() }

// first returns the offset of the segment's first record, and limit that at which its messages must end.
func (s segment) first() int { return max(s.offset(), controlSize) + recordLead }
func (s segment) limit() int { return s.offset() + s.size() - recordLead }

func (s segment) extent() extent { return extent(bits.Len(uint(s / smallSegments))) }

// An extent is the number of one.
type extent int

// segments returns the extent's first segment, and the one after its last.
func (x extent) segments() (from, to segment) {
	to = smallSegments << x
	if x == 0 {
		return 0, to
	}
	return to / 2, to
}

func (x extent) span() (offset, size int) {
	from, to := x.segments()
	return from.offset(), int(to-from) * from.size()
}

// A segmentSet has a bit for each segment.
type segmentSet [segments / 64]uint64

func (s segment) bit() (word int, mask uint64) { return int(s / 64), 1 << (s % 64) }

func (set *segmentSet) has(s segment) bool {
	word, mask := s.bit()
	return set[word]&mask != 0
}

func (set *segmentSet) flip(s segment) {
	word, mask := s.bit()
	set[word] ^= mask
}

func (set *segmentSet) count() (n int) {
	for _, members := range set {
		n += bits.OnesCount64(members)
	}
	return n
}

// lowest returns the first member that is not below from, which is below 64.
func (set *segmentSet) lowest(from segment) (s segment, ok bool) {
	for word, members := range set {
		if word == 0 {
			members &= ^uint64(0) << from
		}
		if members != 0 {
			return segment(64*word + bits.TrailingZeros64(members)), true
		}
	}
	return 0, false
}
