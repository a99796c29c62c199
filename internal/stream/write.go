package stream

import (
	"errors"
	"net"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// Write returns once the lane has all of p, so that an exit loses none of it.
func (s *Stream) Write(p []byte) (int, error) {
	s.writing.turn.Lock()
	defer s.writing.turn.Unlock()
	return s.write(pieces{first: p, len: len(p)}, 0)
}

// WriteBuffers is Write for the bytes of all of bufs, which it consumes.
func (s *Stream) WriteBuffers(bufs *net.Buffers) (int64, error) {
	s.writing.turn.Lock()
	defer s.writing.turn.Unlock()
	written, err := s.write(piecesOf(nil, *bufs), 0)
	n := written
	for len(*bufs) > 0 && n >= len((*bufs)[0]) && (n > 0 || err == nil) {
		n -= len((*bufs)[0])
		(*bufs)[0], *bufs = nil, (*bufs)[1:]
	}
	if n > 0 {
		(*bufs)[0] = (*bufs)[0][n:]
	}
	return int64(written), err
}

// write needs the turn. If until is not zero, it writes only what the window has room for, and stops at that time.
func (s *Stream) write(p pieces, until progress.Time) (n int, err error) {
	s.shard.Lock()
	defer s.shard.FlushAndUnlock()
	if n, over, err := s.beginWrite(p.len); over {
		return n, err
	}
	if until != 0 {
		p = p.limit(s.room())
	}
	for p.len > 0 && err == nil {
		if until != 0 && (s.room() == 0 || s.shard.Now() >= until) {
			s.offer.awaitTurn()
			s.link.Ready()
			break
		}
		if err = s.awaitRoom(); err != nil {
			break
		}
		// The writer makes a long copy itself, without the lock, and the lane sends it from there.
		var taken int
		plain := lockedCopy
		if parcel := s.borrowParcel(p.len); parcel.Buf != nil {
			payload := parcel.Payload()
			s.shard.Unlocked(func() { p.copyTo(payload, s.copier()) })
			s.shard.Count(progress.BytesCopied, int64(len(payload)))
			taken, err = s.send(piecesOf(payload, nil), parcel, s.shard.Now()+loanPeriod) // The pool cannot wait for a stuck lane.
			n, plain = n+taken, len(payload)-taken
			p.skip(taken)
		} else if n > 0 {
			s.shard.Pause()
		}
		if plain > 0 && err == nil {
			taken, err = s.send(p.limit(plain), ep.Parcel{}, until)
			n += taken
			p.skip(taken)
		}
	}
	bounced, err := s.endWrite(p.len, err, until)
	return n + bounced, err
}

// beginWrite reports whether a write of n bytes is over before it has offered any.
func (s *Stream) beginWrite(n int) (written int, over bool, err error) {
	if err := s.usable(&s.writing); err != nil {
		return 0, true, err
	}
	if s.ending.mayBounce() && n == 0 {
		return 0, true, nil
	}
	if s.ending.mayBounce() {
		written, err = s.bounce(n)
		return written, true, err
	}
	err = s.ending.writeError()
	s.replied = s.replied || n > 0
	return 0, err != nil || n == 0, err
}

// errBounce says that the peer has closed during a write, which then succeeds as the next one would.
var errBounce = errors.New("the peer has closed")

// bounce takes as much of n bytes as a socket's buffer would, for a peer that has closed.
func (s *Stream) bounce(n int) (written int, err error) {
	s.ending.bounce()
	if written = min(n, leastWindow); written < n {
		err = syscallError("write", syscall.EPIPE)
	}
	s.countWritten(written)
	return written, err
}

// writable returns the error for a write that is under way.
func (s *Stream) writable() error {
	if err := s.usable(&s.writing); err != nil {
		return err
	}
	return s.unbroken()
}

// unbroken is writable, whatever the deadline.
func (s *Stream) unbroken() error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	if s.ending.mayBounce() {
		return errBounce
	}
	return s.ending.writeError()
}

// endWrite waits until what the lane has taken needs nothing more of this process. A write that has
// failed does not. It returns how many of the bytes that are left count as written all the same.
func (s *Stream) endWrite(left int, err error, until progress.Time) (int, error) {
	if err == errBounce { //nolint:errorlint // Nothing wraps it.
		return s.bounce(left)
	}
	for err == nil && !s.link.Sent() && (until == 0 || s.shard.Now() < until) {
		if err = s.usable(&s.writing); err == nil {
			s.awaitLink(until)
		}
	}
	return 0, err
}

// awaitRoom waits until the windows have room for a byte.
func (s *Stream) awaitRoom() (err error) {
	for err = s.unbroken(); err == nil && s.room() == 0; err = s.writable() {
		s.offer.awaitRoom(true)
		s.link.Ready()
		s.awaitLink(0)
		s.offer.awaitRoom(false)
	}
	return err
}

// borrowParcel returns room for as many of n bytes as may be sent now, or none if those are few.
func (s *Stream) borrowParcel(n int) ep.Parcel {
	if n < unlockedCopy {
		return ep.Parcel{}
	}
	if n = min(n, s.room(), s.writeBuffer); n < unlockedCopy {
		return ep.Parcel{}
	}
	p := s.link.BorrowParcel(n)
	p.End = min(p.End, p.Start+n)
	return p
}

// send offers bytes, which may lie in a parcel that it uses up. It returns how many the link has taken.
func (s *Stream) send(bytes pieces, parcel ep.Parcel, until progress.Time) (int, error) {
	s.offer.make(bytes, parcel)
	err := s.push(until)
	return bytes.len - s.offer.withdraw(), err
}

// push waits until the link has taken all of the offer, or up to the given time if that is not zero.
func (s *Stream) push(until progress.Time) (err error) {
	s.watchPeer()
	for err = s.unbroken(); err == nil; err = s.writable() {
		left := s.offer.len()
		if s.link.Flush(!s.noDelay); s.offer.len() == left {
			s.awaitLink(until)
		}
		if s.offer.len() == 0 || until != 0 && s.shard.Now() >= until {
			return nil
		}
	}
	return err
}

// awaitLink waits for the lane or the windows, until the given time at most if that is not zero.
func (s *Stream) awaitLink(until progress.Time) {
	s.watchPeer()
	s.link.AwaitCredit()
	s.shard.NoteBlocked(s.tally.block(s.shard.Now()))
	s.wait(&s.writing, until, progress.ForRoom, "fabricnet.write")
	s.shard.Lock()
	s.shard.NoteUnblocked(s.tally.unblock(s.shard.Now()))
}
