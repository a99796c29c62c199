package shm

import (
	"fmt"
	"slices"

	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// maxPinned bounds the segments that streams keep bytes in. Beyond it their bytes are copied,
// so that slow readers leave the peer most of its ring.
const maxPinned = segments / 4

// A receiveRing follows the peer's messages through its file, and lends them to streams where they lie.
type receiveRing struct {
	memory mapping
	mine   *control
	// onReturn follows each segment that is given back.
	onReturn func()

	current  segment
	bytes    []byte // of current
	at       int    // the offset in the file of the next record
	received uint64
	// announced is the peer's count of messages that is being caught up with. They all lay in the
	// ring at once, so a peer cannot have them go round and round for the price of one store.
	announced uint64
	jumps     int // since that count

	returned segmentSet // It is what mine.returned says, but the peer cannot change it.
	loans    [segments]uint8
	pinned   int // the segments that have loans
	spare    []*loan
	closed   bool
}

// A loan is one frame that a stream keeps.
type loan struct {
	buf     *ring.Buf
	segment segment
}

// newReceiveRing takes a mapping that has its base.
func newReceiveRing(memory mapping, mine *control, onReturn func()) receiveRing {
	r := receiveRing{memory: memory, mine: mine, onReturn: onReturn}
	r.bytes, r.at = r.memory.use(r.current), r.current.first()
	return r
}

func (r *receiveRing) hasUnread(sent uint64) bool {
	return r.received != r.announced || r.received != sent
}

// unread returns how many times next may be called, given the peer's count of messages.
func (r *receiveRing) unread(sent uint64) (uint64, error) {
	if r.received == r.announced {
		r.announced, r.jumps = sent, 0
	}
	if n := r.announced - r.received; n > maxUnread {
		return 0, wire.Violation("it claims %d further messages, which no ring can hold", int64(n))
	}
	return r.announced - r.received, nil
}

// next returns the next message.
func (r *receiveRing) next() (body []byte, flags uint32, err error) {
	header := r.record()
	if header.flags&flagJump != 0 {
		if err := r.jump(header.value); err != nil {
			return nil, 0, err
		}
		if header = r.record(); header.flags&flagJump != 0 {
			return nil, 0, wire.Violation("its ring has two jumps in a row")
		}
	}
	if room := r.current.limit() - r.at - wire.HeaderLen; int64(header.value) > int64(room) {
		return nil, 0, wire.Violation("a message claims %d bytes, and its segment has %d left", header.value, max(room, 0))
	}
	body = r.bytes[r.at-r.current.offset()+wire.HeaderLen:][:header.value:header.value]
	r.at = nextRecord(r.at + wire.HeaderLen + len(body))
	r.received++
	return body, header.flags, nil
}

// acknowledge tells the peer how many of its messages have been taken.
func (r *receiveRing) acknowledge() { r.mine.received.Store(r.received) }

// size returns the bytes of the peer's that are mapped.
func (r *receiveRing) size() int { return r.memory.size() }

func (r *receiveRing) record() record { return readRecord(r.bytes[r.at-r.current.offset():]) }

func (r *receiveRing) jump(offset uint32) error {
	s, ok := segmentAt(offset)
	switch r.jumps++; {
	case r.jumps > segments:
		return wire.Violation("its ring goes round in a circle")
	case !ok:
		return wire.Violation("its ring jumps to offset %d, where no message can start", offset)
	case r.holds(s):
		return wire.Violation("its ring jumps to segment %d, which it has not got back", s)
	}
	if err := r.memory.open(s.extent()); err != nil {
		return fmt.Errorf("cannot map the peer's ring, so raise ulimit -v, or ulimit -l if the process locks its memory: %w", err)
	}
	left := r.current
	r.current, r.bytes, r.at = s, r.memory.use(s), int(offset)
	r.giveBackIfDone(left)
	return nil
}

func (r *receiveRing) holds(s segment) bool { return s == r.current || r.loans[s] > 0 }

func (r *receiveRing) giveBackIfDone(s segment) {
	if r.holds(s) {
		return
	}
	word, _ := s.bit()
	r.returned.flip(s)
	r.mine.returned[word].Store(r.returned[word])
	r.onReturn()
}

// Lend implements [ep.Lender]. It lends nothing in a small segment, so the peer can go on
// sending in those whatever the readers do.
func (r *receiveRing) Lend(frame []byte, _ bool) *ring.Buf {
	s := r.current
	if s.small() || r.pinned >= maxPinned {
		return nil
	}
	if r.loans[s] == 0 {
		r.pinned++
	}
	r.loans[s]++ // A segment has room for fewer than 256 frames of ep.MinLoan.
	l := r.newLoan()
	l.buf.Bytes, l.segment = frame, s
	return l.buf
}

func (r *receiveRing) newLoan() (l *loan) {
	if last := len(r.spare) - 1; last >= 0 {
		l, r.spare = r.spare[last], r.spare[:last]
		return l
	}
	l = new(loan)
	l.buf = ring.NewBuf(nil, func(*ring.Buf) { r.takeBack(l) })
	return l
}

func (r *receiveRing) takeBack(l *loan) {
	r.spare = append(r.spare, l)
	if r.loans[l.segment]--; r.loans[l.segment] == 0 {
		r.pinned--
	}
	if r.closed {
		r.freeIfDone()
	} else {
		r.giveBackIfDone(l.segment)
	}
}

// trim unmaps the extents that the peer has not used since the last call.
func (r *receiveRing) trim() {
	for _, x := range r.memory.unused() {
		from, to := x.segments()
		if x != r.current.extent() && slices.Max(r.loans[from:to]) == 0 {
			r.memory.drop(x)
			r.spare = nil
		}
	}
}

func (r *receiveRing) close() {
	r.closed = true
	r.freeIfDone()
}

// freeIfDone waits for the loans, since a program's function may still be reading one.
func (r *receiveRing) freeIfDone() {
	if r.closed && r.pinned == 0 {
		r.memory.close()
	}
}
