package shm

import (
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A ring sends no more than workingSet large segments ahead of the peer. More would fall out of
// cache, and delay short messages: the benchmark's row beside-bulk shows both. Segments that a paused peer or
// a slow reader has kept for stallTime no longer count, so the ring grows past them.
const workingSet, stallTime = 16, 4 * time.Millisecond

// A sendRing writes this end's messages into segments of its pool. It never reads them again.
type sendRing struct {
	pool       *pool
	mine, peer *control
	// onRoom is called when a ring that is starved may have got a segment by other means than the peer's news.
	onRoom func()

	current segment
	bytes   []byte // of current
	at      int    // the offset in the file of the next record
	sent    uint64

	starved  bool // The peer has been told that the ring waits for a segment.
	lingers  bool // The current segment keeps an extent from being trimmed.
	parcels  map[segment]*ring.Buf
	borrowed map[*ring.Buf]segment // the parcels that streams have
	closed   bool
}

func newSendRing(p *pool, peer *control, onRoom func()) sendRing {
	r := sendRing{pool: p, peer: peer, onRoom: onRoom, parcels: make(map[segment]*ring.Buf), borrowed: make(map[*ring.Buf]segment)}
	r.current, _ = p.takeSmall()
	r.bytes = p.memory.use(r.current)
	r.mine, r.at = controlOf(r.bytes), r.current.first()
	return r
}

func (r *sendRing) file() File { return r.pool.memory.file }

// size returns the bytes that the ring holds.
func (r *sendRing) size() int { return r.pool.memory.size() }

// hasReturns reports whether the peer has given a segment back, and collect takes those.
func (r *sendRing) hasReturns() bool { return r.pool.hasReturns(r.peer) }
func (r *sendRing) collect()         { r.pool.collect(r.peer) }

// room returns the current segment from the next record on, as far as a message may reach.
func (r *sendRing) room() []byte {
	start := r.at - r.current.offset()
	return r.bytes[start:min(r.current.limit()-r.current.offset(), start+maxMessage)]
}

// reserve returns the body for a message of about the given size, or nil if the ring has to wait
// for the peer. publish must follow.
func (r *sendRing) reserve(body int) []byte {
	size := min(wire.HeaderLen+max(body, ep.MinBody), maxMessage)
	if len(r.room()) < size && !r.advance(size) && len(r.room()) < wire.HeaderLen+ep.MinBody {
		r.setStarved(true) // That comes first, so that a segment which returns from now on wakes this end.
		if !r.advance(size) {
			return nil
		}
	}
	r.setStarved(false)
	return r.room()[wire.HeaderLen:]
}

func (r *sendRing) setStarved(starved bool) {
	if starved == r.starved {
		return
	}
	r.starved = starved
	if starved {
		r.mine.starved.Store(1)
	} else {
		r.mine.starved.Store(0)
	}
}

// advance moves on to a segment that holds a message of the given size, or at least has more room than the current one.
func (r *sendRing) advance(size int) bool {
	r.collect()
	var s segment
	var ok bool
	if size <= maxSmallMessage {
		s, ok = r.pool.takeSmall()
	}
	if !ok && !r.farAhead() {
		s, ok = r.pool.takeLarge()
	}
	if !ok && len(r.room()) < maxSmallMessage {
		s, ok = r.pool.takeSmall()
	}
	if ok {
		r.jump(s, s.first())
		r.reuse(s)
	}
	return ok
}

// farAhead reports whether the ring has to wait for the peer, or for age, before it sends in a further large segment.
func (r *sendRing) farAhead() bool { return r.pool.recent.count() >= workingSet }

// age follows stallTime in which the ring has been far ahead.
func (r *sendRing) age() { r.pool.age() }

// jump makes s the current segment. The peer reads the jump only with the next message.
func (r *sendRing) jump(s segment, at int) {
	record{flagJump, uint32(at)}.put(r.bytes[r.at-r.current.offset():])
	r.pool.expect(r.current)
	r.current, r.bytes, r.at, r.lingers = s, r.pool.memory.use(s), at, false
}

// reuse notes that s may get the bytes of any stream, so that it is cleared before it is next shown to one.
func (r *sendRing) reuse(s segment) {
	if buf := r.parcels[s]; buf != nil {
		buf.Reuse()
	}
}

// publish makes a message of the body's first n bytes. Until its last step the peer sees none of
// it, and after that it needs nothing more of this process.
func (r *sendRing) publish(n int, flags uint32) {
	record{flags, uint32(n)}.put(r.room())
	r.at = nextRecord(r.at + wire.HeaderLen + n)
	r.sent++
	r.mine.sent.Store(r.sent)
}

// borrowParcel lends a whole segment, so that other links go on sending while a stream fills it.
func (r *sendRing) borrowParcel() ep.Parcel {
	r.collect()
	s, ok := r.pool.takeLarge()
	r.noteRoom()
	if !ok {
		return ep.Parcel{}
	}
	buf := r.parcels[s]
	if buf == nil {
		buf = ring.NewBuf(r.pool.memory.use(s)[recordLead:][:maxMessage], r.takeBack)
		r.parcels[s] = buf
	}
	buf.Reuse()
	r.borrowed[buf] = s
	return ep.Parcel{Buf: buf, Start: wire.Headroom, End: maxMessage}
}

// takeBack follows the release of a parcel that has not been sent.
func (r *sendRing) takeBack(buf *ring.Buf) {
	r.pool.put(r.borrowed[buf])
	delete(r.borrowed, buf)
	r.noteRoom()
	r.freeIfDone()
}

func (r *sendRing) noteRoom() {
	if r.starved && !r.closed {
		r.onRoom()
	}
}

func (r *sendRing) maySendParcel() bool {
	r.collect()
	return !r.farAhead()
}

// publishParcel is reserve and publish for a message that lies in a parcel. Later ones follow it in its segment.
func (r *sendRing) publishParcel(buf *ring.Buf, start, end int, flags uint32) {
	s := r.borrowed[buf]
	delete(r.borrowed, buf)
	r.jump(s, s.first()+start)
	r.setStarved(false)
	r.publish(end-start-wire.HeaderLen, flags)
	if len(r.room()) >= wire.HeaderLen+ep.MinBody {
		r.reuse(s)
	}
}

// trim frees what the ring has not needed since the last call.
func (r *sendRing) trim() {
	r.collect()
	r.lingers = slices.Contains(r.pool.trim(), r.current.extent())
	for s := range r.parcels {
		if !r.pool.memory.has(s.extent()) {
			delete(r.parcels, s)
		}
	}
}

// leaveLarge reports whether it has moved on from a segment that lingers. A message must then follow, so that the peer gives that back.
func (r *sendRing) leaveLarge() bool {
	if !r.lingers {
		return false
	}
	r.lingers = false
	s, ok := r.pool.takeSmall()
	if ok {
		r.jump(s, s.first())
	}
	return ok
}

func (r *sendRing) close() {
	r.closed = true
	r.freeIfDone()
}

// freeIfDone waits for the parcels, since a program's function may still be filling one.
func (r *sendRing) freeIfDone() {
	if r.closed && len(r.borrowed) == 0 {
		r.pool.close()
	}
}
