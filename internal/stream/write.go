package stream

import (
	"net"
	"os"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// writer is the sending half.
type writer struct {
	writing direction
	spin    progress.Spin

	// The link takes bytes from outbox, and then straight from source, which
	// is what the current Write has left.
	outbox       queue
	maxQueue     int
	outboxCharge int
	outboxWatch  loanWatch
	aside        queue // bytes on their way to the outbox; the turn guards it
	source       []byte
	// While Fill copies without the lock, the front of the outbox must stay where
	// it is, and so must the caller's buffer if it is lent.
	filling, sourceLent bool
	awaitingSource      bool // Write would return, but for that.

	// wanted is the bytes for which a call waits that has no source, or 0.
	wanted int
	// inTurn is set during a call that may release the lock before all its bytes are in order.
	inTurn bool

	blocked   time.Duration
	blockedAt progress.Time // when the wait that is under way began, or 0

	noDelay   bool          // No write is held.
	burst     int           // frames with data since the last read or pause
	lastFrame int           // the most bytes in the last frames with data, which foretell the next
	wroteAt   progress.Time // It is zero after sendHeld, since the time of that send is no pause.
	held      bool          // The outbox waits for an acknowledgement.
	batched   bool          // The next frame was held until it was full, so more writes will follow.
	unacked   int           // frames that asked for one and have not had it

	shutWrite bool  // CloseWrite or Close has been called.
	sentFlags uint8 // the closing flags that have gone out
	// bounced is set once data has been written that a closed peer never read.
	bounced bool
	// cutShort is set if the last write did not finish, so that the program knows of a loss.
	cutShort bool
}

// Write takes on only bytes that the peer has room for, so that delivering
// them never depends on the peer's application.
func (s *Stream) Write(p []byte) (int, error) {
	s.shard.Lock()
	if !s.inTurn && s.mayJoinOutbox(len(p)) {
		s.gather(p)
		s.shard.Unlock()
		return len(p), nil
	}
	s.takeTurn()
	defer s.endTurn()
	return s.write(p)
}

// WriteBuffers is Write for the bytes of all of bufs, which it consumes.
func (s *Stream) WriteBuffers(bufs *net.Buffers) (written int64, err error) {
	s.shard.Lock()
	s.takeTurn()
	defer s.endTurn()
	if err := s.writable(); err != nil {
		return 0, err
	}
	bounces := s.peerGone() // All of bufs is then the one write that succeeds.
	for len(*bufs) > 0 && err == nil {
		p := (*bufs)[0]
		n := len(p)
		switch {
		case bounces:
			n, err = s.bounce(p)
		case s.mayGather(n) && (len(*bufs) > 1 || s.outbox.len > 0):
			s.gather(p)
		default:
			n, err = s.write(p)
		}
		written += int64(n)
		(*bufs)[0] = p[n:]
		if n == len(p) {
			(*bufs)[0], *bufs = nil, (*bufs)[1:]
		}
	}
	s.sendOutbox()
	return written, err
}

// takeTurn needs the lock, and may release it for a while.
func (s *Stream) takeTurn() {
	if !s.tryTurn() {
		s.shard.Unlock()
		s.writing.turn.Lock()
		s.shard.Lock()
		s.inTurn = true
	}
}

func (s *Stream) tryTurn() bool {
	if !s.writing.turn.TryLock() {
		return false
	}
	s.inTurn = true
	return true
}

// endTurn releases the lock too. That goes first, since handing the turn over can yield the P.
func (s *Stream) endTurn() {
	s.inTurn = false
	s.refundOutbox()
	s.shard.Unlock()
	s.writing.turn.Unlock()
}

// sendOutbox sends what a call has queued, unless that is held back.
func (s *Stream) sendOutbox() {
	if s.outbox.len > 0 && !s.held {
		s.activeAt = s.shard.Now()
		s.expectAck()
		s.link.Flush()
	}
}

// write needs the turn and the lock.
func (s *Stream) write(p []byte) (int, error) {
	if err := s.writable(); err != nil || len(p) == 0 {
		return 0, err
	}
	s.replied = true
	if s.peerGone() {
		return s.bounce(p)
	}
	if s.mayHold(len(p)) {
		s.held = true
		s.gather(p)
		return len(p), nil
	}

	s.source, s.held = p, false
	err := s.drain()
	n := len(p) - len(s.source)
	s.source, s.wroteAt, s.cutShort = nil, s.shard.Now(), err != nil
	if n > 0 {
		s.activeAt = s.wroteAt
	}
	s.awaitSource()
	return n, err
}

// drain returns when all of s.source is sent or queued.
func (s *Stream) drain() error {
	for {
		s.expectAck()
		before := len(s.source)
		s.link.Flush()
		if len(s.source) == 0 {
			return nil
		}
		if err := s.writable(); err != nil {
			return err
		}
		if len(s.source) < before { // The link may only have come to the end of its turn.
			s.shard.Pause()
			continue
		}
		if s.sourceFits() {
			return s.enqueueSource()
		}
		s.awaitLink(0)
		if len(s.source) == 0 {
			return nil
		}
		if err := s.writable(); err != nil {
			return err
		}
	}
}

// awaitLink waits for the link or the window to take more, until the given time
// at most if that is not zero.
func (s *Stream) awaitLink(until progress.Time) {
	s.refundOutbox()
	s.blockedAt = s.shard.Now()
	s.shard.NoteBlocked(s.blockedAt)
	s.wait(&s.writing, until, &s.spin, "fabricnet.write")
	s.shard.Lock()
	now := s.shard.Now()
	s.shard.NoteUnblocked(now)
	s.blocked, s.blockedAt = s.blocked+now-s.blockedAt, 0
}

func (s *Stream) sourceFits() bool {
	return len(s.source) <= s.room() && s.mayQueue(len(s.source))
}

// awaitSource returns once the link has finished copying from the caller's
// buffer. That takes microseconds, so no deadline ends it.
func (s *Stream) awaitSource() {
	for s.sourceLent {
		s.awaitingSource = true
		s.shard.Wait(&s.writing.waiter, 0, nil)
		s.shard.Lock()
		s.awaitingSource = false
	}
}

func (s *Stream) accept(n int) {
	s.accepted += uint64(n)
	s.shard.Count(progress.BytesWritten, int64(n))
}

// peerGone reports whether the peer has closed in good order. Disconnecting
// after FIN counts, as a process's exit does on TCP.
func (s *Stream) peerGone() bool {
	return s.peerClosed && s.err == nil || s.peerFinished && s.err == syscall.ECONNRESET //nolint:errorlint // Wrapped, it is a fault.
}

// writable returns the error for a write at this point, as Linux would.
func (s *Stream) writable() error {
	switch err := s.usable(&s.writing); {
	case err != nil:
		return err
	case s.peerGone() && !s.shutWrite && !s.bounced && s.source == nil:
		return nil
	case s.err != nil && !s.peerGone() && (!s.reported || s.err != syscall.ECONNRESET): //nolint:errorlint // As above.
		s.reported = true
		return syscallError("write", s.err)
	case s.err != nil || s.shutWrite || s.peerClosed:
		s.bounced = true
		return syscallError("write", syscall.EPIPE)
	}
	return nil
}

// bounce discards the first write after the peer's Close. On TCP that one
// succeeds too, and crypto/tls counts on it to send its closing alert.
func (s *Stream) bounce(p []byte) (int, error) {
	s.bounced = true
	n := min(len(p), s.room())
	s.accept(n)
	if n < len(p) {
		return n, syscallError("write", syscall.EPIPE)
	}
	return n, nil
}

// syscallError wraps an errno as the system call's would be.
func syscallError(call string, err error) error {
	if _, ok := err.(syscall.Errno); ok { //nolint:errorlint // Others explain themselves.
		return os.NewSyscallError(call, err)
	}
	return err
}
