package stream

import (
	"bytes"
	"slices"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/lend"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// These calls lend a buffer to a function, which runs with the direction's turn
// and without the lock. The buffer is in no queue meanwhile, so Close leaves it alone.

// ReadFunc waits as Read does, and passes use the first of the bytes that have
// arrived. It takes as read the count that use returns.
func (s *Stream) ReadFunc(use func(data []byte) int) (n int, err error) {
	s.reading.turn.Lock()
	defer s.reading.turn.Unlock()
	s.shard.Lock()
	for err = s.readable(); err == nil && s.inbox.len == 0; err = s.readable() {
		s.awaitData(nil)
	}
	if err != nil {
		s.shard.Unlock()
		return 0, err
	}

	seg := s.takeOut()
	s.shard.Unlock()
	defer func() { // It runs after a panic too, with nothing read.
		s.shard.Lock()
		defer s.shard.Unlock()
		s.putBack(seg, n)
		s.noteRead(n)
	}()
	return lend.CheckCount(use(slices.Clip(seg.data)), len(seg.data))
}

// WriteFunc has fill put up to size bytes in a buffer, and writes the count that
// it returns. The buffer holds no other stream's bytes.
func (s *Stream) WriteFunc(size int, fill func(buf []byte) int) (int, error) {
	s.shard.Lock()
	s.takeTurn()
	defer s.endTurn()
	if _, err := s.awaitRoom(1, 0); err != nil || size == 0 {
		return 0, err
	}
	return s.writeFilled(size, false, fill)
}

// writeFilled needs the turn and the lock. It spares a trusted fill the clearing of its buffer.
func (s *Stream) writeFilled(size int, trusted bool, fill func(buf []byte) int) (int, error) {
	d := s.newDraft(size)
	defer d.release()
	p, err := s.fillDraft(&d, size, trusted, fill)
	if len(p) == 0 {
		return 0, err
	}
	return s.writeDraft(&d, p)
}

// A draft is the buffer for one WriteFunc: a parcel, or else ordinary memory.
type draft struct {
	parcel ep.Parcel
	plain  *lend.Buffer
}

func (s *Stream) newDraft(size int) (d draft) {
	if s.owner == 0 {
		s.owner = lend.NewOwner()
	}
	if size >= ep.MinParcel && !s.cramped() {
		d.parcel = s.link.BorrowParcel(size)
	}
	if d.parcel.Buf == nil || d.parcel.End-d.parcel.Start < min(size, leastLent) {
		d.release()
		d.plain = lend.Get()
	}
	return d
}

// open returns up to size bytes for fill. It needs no lock.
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

func (d *draft) release() {
	if d.parcel.Buf != nil {
		d.parcel.Buf.Release()
	}
	if d.plain != nil {
		d.plain.Release()
	}
	*d = draft{}
}

// fillDraft returns the bytes that fill has put in d. It has the lock again when it returns or panics.
func (s *Stream) fillDraft(d *draft, size int, trusted bool, fill func([]byte) int) ([]byte, error) {
	s.shard.Unlock()
	defer s.shard.Lock()
	buf := d.open(size, s.owner, trusted)
	n, err := lend.CheckCount(fill(buf), len(buf))
	return buf[:n], err
}

// writeDraft writes p, which is the start of d.
func (s *Stream) writeDraft(d *draft, p []byte) (int, error) {
	n := len(p)
	if d.plain == nil {
		fits, err := s.awaitRoom(n, s.shard.Now()+loanPeriod)
		switch {
		case err != nil:
			return 0, err
		case !fits: // The pool cannot wait for a slow reader.
			s.shard.Unlocked(func() { p = bytes.Clone(p) })
			d.release()
		case n >= ep.MinParcel && !s.peerGone():
			s.chargeOutbox(n)
			s.outbox.push(parcelSegment(d.parcel, n))
			d.parcel = ep.Parcel{}
			s.accept(n)
			s.watchParcels()
			s.replied, s.held = true, false
			s.sendOutbox()
			return n, nil
		}
	}
	if s.mayJoinOutbox(n) {
		s.gather(p)
		return n, nil
	}
	s.shared.budget.Unsent.Charge(n) // It may wait long, in memory that is not the caller's.
	defer s.shared.budget.Unsent.Charge(-n)
	return s.write(p)
}

// fits reports whether the window and the outbox have room for n bytes in one piece.
func (s *Stream) fits(n int) bool {
	return n <= s.room() && (s.outbox.len == 0 || s.mayQueue(n))
}

// awaitRoom waits until n bytes fit. Unless until is zero, it reports false if
// they do not by then, or may never.
func (s *Stream) awaitRoom(n int, until progress.Time) (bool, error) {
	defer func() { s.wanted = 0 }()
	for {
		switch err := s.writable(); {
		case err != nil:
			return false, err
		case s.fits(n) || s.peerGone():
			return true, nil
		case until != 0 && (s.cramped() || s.shard.Now() >= until):
			return false, nil
		}
		s.wanted, s.held = n, false
		s.expectAck()
		s.link.Flush()
		hopeless := until != 0 && s.cramped()
		if !s.fits(n) && !hopeless && s.usable(&s.writing) == nil && !s.outboxDropped() {
			s.awaitLink(until)
		}
	}
}
