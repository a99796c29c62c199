package stream

import (
	"math"
	"os"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// writer is the sending half. Offsets count bytes from the start.
type writer struct {
	writing direction
	spin    progress.Spin

	// The link takes bytes from outbox, and then straight from source, which
	// is what the current Write has left.
	outbox   queue
	maxQueue int
	source   []byte
	// While Fill copies without the lock, the front of the outbox must stay where
	// it is, and so must the caller's buffer if it is lent.
	filling, sourceLent bool
	awaitingSource      bool // Write would return, but for that.

	accepted uint64 // the offset after the last byte that Write has taken on
	limit    uint64 // the offset up to which the peer has room
	blocked  time.Duration
	// saidBlocked is the limit at which the peer was last told of a full window.
	saidBlocked uint64

	burst   int // frames with data since the last read or pause
	wroteAt progress.Time
	held    bool // The outbox waits for an acknowledgement.
	unacked int  // frames that asked for one and have not had it

	shutWrite bool  // CloseWrite or Close has been called.
	sentFlags uint8 // the closing flags that have gone out
	// bounced is set once data has been written that a closed peer never read.
	bounced bool
}

func (s *Stream) room() int { return int(min(s.limit-s.accepted, math.MaxInt32)) }

// Write takes on only bytes that the peer has room for, so that delivering
// them never depends on the peer's application.
func (s *Stream) Write(p []byte) (int, error) {
	s.shard.Lock()
	if s.mayJoinOutbox(len(p)) {
		s.replied = true
		s.enqueue(p)
		s.shard.Unlock()
		return len(p), nil
	}
	if !s.writing.turn.TryLock() {
		s.shard.Unlock()
		s.writing.turn.Lock()
		s.shard.Lock()
	}
	// Handing the turn over can yield the P, so the shard's lock goes first.
	defer s.writing.turn.Unlock()
	defer s.shard.Unlock()
	return s.write(p)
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
		s.enqueue(p)
		s.held = true
		return len(p), nil
	}

	s.source, s.held = p, false
	err := s.drain()
	n := len(p) - len(s.source)
	s.source, s.wroteAt = nil, s.shard.Now()
	s.awaitSource()
	return n, err
}

// mayJoinOutbox reports whether a write of n bytes can just go behind bytes that
// wait already, and leave with them. It needs no turn, being done in one step.
func (s *Stream) mayJoinOutbox(n int) bool {
	return s.outbox.len > 0 && s.source == nil && !s.shutWrite && !s.outboxDropped() && s.short(n) && s.usable(&s.writing) == nil
}

// short reports whether n bytes are few enough to wait for later ones, and have room to.
func (s *Stream) short(n int) bool {
	limit := s.maxQueue
	if s.held {
		limit = min(limit, maxHeld)
	}
	return n <= min(shortWrite, s.room(), limit-s.outbox.len)
}

// mayHold reports whether n bytes can begin to wait for later ones to share a frame.
func (s *Stream) mayHold(n int) bool {
	if s.outbox.len > 0 || !s.short(n) {
		return false
	}
	if s.burst > 0 && s.shard.Now()-s.wroteAt > burstGap {
		s.burst = 0
	}
	return s.burst >= burstFrames && s.unacked > 0
}

// release sends what has been held back.
func (s *Stream) release() {
	if s.held {
		s.held, s.wroteAt = false, s.shard.Now()
		s.link.Ready()
	}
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
		start := s.shard.Now()
		s.wait(&s.writing, &s.spin, "fabricnet.write")
		s.shard.Lock()
		waited := s.shard.Now() - start
		s.blocked += waited
		s.shard.Count(progress.BlockedNanoseconds, int64(waited))
		if len(s.source) == 0 {
			return nil
		}
		if err := s.writable(); err != nil {
			return err
		}
	}
}

func (s *Stream) sourceFits() bool {
	return len(s.source) <= min(s.room(), s.maxQueue-s.outbox.len)
}

// enqueueSource moves the rest of s.source to the outbox, unless it fails.
func (s *Stream) enqueueSource() error {
	rest := s.source
	if len(rest) < unlockedCopy {
		s.enqueue(rest)
		s.source = nil
		return nil
	}
	var copied queue
	s.source = rest[:0] // The link must not send these bytes too.
	s.shard.Unlocked(func() { copied.write(rest) })
	s.source = rest
	if err := s.writable(); err != nil {
		copied.clear()
		return err
	}
	s.outbox.takeAll(&copied)
	s.accept(len(rest))
	s.source = nil
	// The link and the watchdog may have found nothing to do meanwhile.
	s.expectAck()
	s.link.Ready()
	return nil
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

func (s *Stream) enqueue(p []byte) {
	s.outbox.write(p)
	s.accept(len(p))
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
