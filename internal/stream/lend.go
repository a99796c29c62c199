package stream

import (
	"slices"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/lend"
)

// These calls lend a buffer to a function, which runs with the direction's turn
// and without the lock. The buffer is in no queue meanwhile, so Close leaves it alone.

// ReadFunc waits as Read does, and passes use the first of the bytes that have
// arrived. It takes as read the count that use returns.
func (s *Stream) ReadFunc(use func(data []byte) int) (n int, err error) {
	s.reading.turn.Lock()
	defer s.reading.turn.Unlock()
	seg, err := s.lendSegment(0)
	if err != nil {
		return 0, err
	}
	defer func() { s.returnSegment(seg, n) }() // It runs after a panic too, with nothing read.
	return lend.CheckCount(use(slices.Clip(seg.data)), len(seg.data))
}

// lendSegment waits for more than so many bytes, and takes them out in one piece. It needs the turn.
func (s *Stream) lendSegment(seen int) (segment, error) {
	s.home.Lock()
	defer s.home.FlushAndUnlock()
	for {
		if err := s.readableBeyond(seen); err != nil {
			return segment{}, err
		}
		if s.inbox.len() > seen {
			s.inbox.widen(seen)
			return s.inbox.takeOut(), nil
		}
		cause := s.readCause()
		s.home.FlushAndUnlock()
		s.awaitData(cause)
		s.home.Lock()
	}
}

// returnSegment takes n bytes of a lent segment as read.
func (s *Stream) returnSegment(seg segment, n int) {
	s.home.Lock()
	defer s.home.FlushAndUnlock()
	s.putBack(seg, n)
	s.noteRead(n)
}

// WriteFunc has fill put up to size bytes in a buffer, and writes the count that
// it returns. The buffer holds no other stream's bytes.
func (s *Stream) WriteFunc(size int, fill func(buf []byte) int) (int, error) {
	s.writing.turn.Lock()
	defer s.writing.turn.Unlock()
	if err := s.awaitWritable(); err != nil || size == 0 {
		return 0, err
	}
	return s.writeFilled(size, false, fill)
}

// writeFilled needs the turn. It spares a trusted fill the clearing of its buffer.
func (s *Stream) writeFilled(size int, trusted bool, fill func(buf []byte) int) (n int, err error) {
	d := s.newDraft(size)
	defer s.dropDraft(&d)
	buf := d.open(size, s.owner, trusted)
	filled, err := lend.CheckCount(fill(buf), len(buf))
	if filled == 0 {
		return 0, err
	}
	if d.parcel.Buf != nil {
		parcel := d.takeParcel(filled)
		return s.complete(&write{rest: piecesOf(parcel.Payload(), nil), parcel: parcel, inParcel: true})
	}
	defer s.charge(filled)()
	return s.write(piecesOf(buf[:filled], nil), 0)
}

// charge counts bytes that may wait long, in memory that is not the caller's.
func (s *Stream) charge(n int) (refund func()) {
	quota := &s.shard().Budget().Buffered
	quota.Charge(n)
	return func() { quota.Charge(-n) }
}

// A draft is the buffer for one WriteFunc: a parcel, or else ordinary memory.
type draft struct {
	parcel ep.Parcel
	plain  *lend.Buffer
}

func (s *Stream) newDraft(size int) draft {
	if s.owner == 0 {
		s.owner = lend.NewOwner()
	}
	if size >= ep.MinParcel {
		s.home.Lock()
		defer s.home.FlushAndUnlock()
		parcel := s.link.BorrowParcel(size)
		if parcel.Buf != nil && parcel.End-parcel.Start >= min(size, leastLent) {
			return draft{parcel: parcel}
		}
		if parcel.Buf != nil {
			parcel.Buf.Release()
		}
	}
	return draft{plain: lend.Get()}
}

func (s *Stream) dropDraft(d *draft) {
	if d.plain != nil {
		d.plain.Release()
	}
	if d.parcel.Buf != nil {
		s.home.Lock()
		defer s.home.FlushAndUnlock()
		d.parcel.Buf.Release()
	}
}

// open returns up to size bytes for fill.
func (d *draft) open(size int, owner lend.Owner, trusted bool) []byte {
	if d.plain != nil {
		return d.plain.For(owner, size)
	}
	if !trusted {
		d.parcel.Buf.ClearFor(owner)
	}
	room := d.parcel.Payload()
	return slices.Clip(room[:min(size, len(room))])
}

// takeParcel gives up the parcel, with so many bytes in it.
func (d *draft) takeParcel(size int) ep.Parcel {
	p := d.parcel
	p.End, d.parcel = p.Start+size, ep.Parcel{}
	return p
}
