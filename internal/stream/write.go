package stream

import (
	"cmp"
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
func (s *Stream) write(p pieces, until progress.Time) (int, error) {
	return s.complete(&write{rest: p, until: until})
}

// complete takes a write through its steps. It needs the turn.
func (s *Stream) complete(w *write) (int, error) {
	s.home.Lock()
	defer s.home.FlushAndUnlock()
	for next := s.begin(w); next != writeOver; next = s.advance(w) {
		switch next {
		case goOn: // Others get the lock in between.
			s.home.Unlock()
			s.home.Lock()
		case fillParcel:
			s.home.Unlock()
			w.rest.copyTo(w.parcel.Payload(), s.copier())
			s.home.Lock()
			s.shard().Count(progress.BytesCopied, int64(len(w.parcel.Payload())))
		case gather:
			s.home.Unlock()
			s.shard().Yield()
			s.home.Lock()
			s.shard().EndGathering(w.gathering)
		case awaitLink:
			s.block()
			s.home.FlushAndUnlock()
			s.wait(&s.writing, cmp.Or(w.keepUntil, w.until), progress.ForRoom, "fabricnet.write")
			s.home.Lock()
			s.unblock()
		}
	}
	w.end(&s.offer, s.inbox.quota)
	return w.written, w.err
}

// begin returns a write's first step.
func (s *Stream) begin(w *write) step {
	var over bool
	if w.written, over, w.err = s.beginWrite(w.rest.len); over {
		return writeOver
	}
	if w.until != 0 {
		w.rest = w.rest.limit(s.room())
	}
	return s.advance(w)
}

// advance does what it can of a write with the lock, and returns the next step.
func (s *Stream) advance(w *write) step {
	if w.count(&s.offer); w.rest.len == 0 {
		return s.awaitSent(w)
	}
	if w.err = s.unbroken(); w.err != nil {
		return s.breakOff(w)
	}
	switch s.watchPeer(); {
	case w.until != 0 && (s.room() == 0 || s.shard().Now() >= w.until):
		w.giveUp(&s.offer)
		s.link.Ready()
		return s.awaitSent(w)
	case w.keepUntil != 0 && s.shard().Now() >= w.keepUntil: // The pool cannot wait for a stuck lane.
		w.leaveParcel(&s.offer, s.inbox.quota)
	case s.offer.len() > 0:
	case w.parcel.Buf != nil:
		w.offerParcel(&s.offer, s.shard().Now()+loanPeriod)
	case s.room() == 0:
		s.offer.awaitRoom(true)
		s.link.Ready()
		return s.unlessLate(w)
	case w.borrow(s.borrowParcel(w.rest.len)): // The writer makes a long copy itself, and the lane sends it from there.
		return fillParcel
	default:
		if w.offerPlain(&s.offer); !s.noDelay && w.gathers(s.link.Gather()) {
			return gather
		}
	}
	s.link.Flush()
	switch moved := w.count(&s.offer); {
	case w.rest.len == 0:
		return s.awaitSent(w)
	case moved:
		return goOn
	}
	return s.unlessLate(w)
}

// awaitSent waits until what the lane has taken needs nothing more of this process.
func (s *Stream) awaitSent(w *write) step {
	if s.link.Sent() || w.until != 0 && s.shard().Now() >= w.until {
		return writeOver
	}
	return s.unlessLate(w)
}

// unlessLate has a write wait. As on TCP, its deadline matters only then.
func (s *Stream) unlessLate(w *write) step {
	if w.err = s.usable(&s.writing); w.err != nil {
		return writeOver
	}
	return awaitLink
}

// breakOff ends a write on a connection that takes no more.
func (s *Stream) breakOff(w *write) step {
	if w.err == errBounce { //nolint:errorlint // Nothing wraps it.
		var bounced int
		bounced, w.err = s.bounce(w.rest.len)
		w.written += bounced
	}
	return writeOver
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

// unbroken returns the error for a write that is under way, whatever its deadline.
func (s *Stream) unbroken() error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	if s.ending.mayBounce() {
		return errBounce
	}
	return s.ending.writeError()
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

// block and unblock surround a writer's wait for the lane or the windows.
func (s *Stream) block() {
	s.watchPeer()
	s.link.AwaitCredit()
	s.shard().NoteBlocked(s.tally.block(s.shard().Now()))
}

func (s *Stream) unblock() {
	s.offer.awaitRoom(false)
	s.shard().NoteUnblocked(s.tally.unblock(s.shard().Now()))
}
