// Package stream makes a byte stream out of a link's frames: the window, the
// closing of each direction, keepalive and deadlines.
//
// Its errors are bare: io.EOF, net.ErrClosed, os.ErrDeadlineExceeded, or why
// the connection broke.
package stream

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"runtime/trace"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/lend"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A Link carries a stream's frames. See [ep.Link] for the methods.
type Link interface {
	PeerWindow() int
	Credit() (share, credit int)
	AwaitCredit()
	Ready()
	Gather() (progress.Gathering, bool)
	Flush()
	BorrowParcel(size int) ep.Parcel
	Sent() bool
	Finished() bool
	Schedule(time.Duration)
	Probe()
	Status() ep.Status
	CountRead(n int)
	Close()
	Release()
}

// Config holds a stream's options. Zero means the default.
type Config struct {
	// A negative KeepAlive or Spin means off.
	KeepAlive, Spin         time.Duration
	ReadBuffer, WriteBuffer int
	// Broke is told why the connection broke, and LostFabric why it goes on by TCP. The shard's lock is held.
	Broke      func(error)
	LostFabric func(error) (regained func())
}

// A Stream is one end of a connection. Any goroutine may call its methods,
// except those of [ep.Stream], which are for the link.
//
// It has no send queue. A write offers its bytes to the link, and returns once the lane has them.
type Stream struct {
	home       *progress.Home // Its lock guards the stream.
	link       Link
	broke      func(error)
	lostFabric func(error) (regained func())

	closed   atomic.Bool // It is written under the lock.
	ending   ending
	closers  []*progress.Waiter // the calls of Close and CloseWrite that wait
	watchdog watchdog

	reading       direction
	inbox         inbox
	receiveWindow receiveWindow
	// target is the buffer of a Read that waits. Whoever fills it sets it to nil
	// and then filled to the count, after which it is the caller's again.
	target  []byte
	filled  atomic.Int64
	replied bool // It has written since it last read, so an answer is due.

	writing    direction
	offer      offer
	sendWindow sendWindow
	owner      lend.Owner // of the buffers that WriteFunc lends; it is set when first needed

	linger, writeBuffer int
	noDelay             bool
	spin                time.Duration
	tally               tally
}

// A direction is what Read and Write each have for waiting.
type direction struct {
	// turn is held through each call, so that calls do not interleave.
	turn     sync.Mutex
	deadline atomic.Int64 // a progress.Time, or zero
	waiter   progress.Waiter
}

// New returns the stream for a link whose lock is held.
func New(home *progress.Home, link Link, cfg Config) *Stream {
	shard := home.Shard()
	s := &Stream{
		home: home, link: link, broke: cfg.Broke, lostFabric: cfg.LostFabric,
		inbox: inbox{quota: &shard.Budget().Buffered}, spin: cmp.Or(cfg.Spin, DefaultSpin),
		// A listener names its window in the handshake, and a dialer in its first frame.
		receiveWindow: newReceiveWindow(WindowFor(cfg.ReadBuffer), link.PeerWindow() == 0),
		sendWindow:    sendWindow{size: link.PeerWindow()},
		linger:        -1, writeBuffer: cmp.Or(max(cfg.WriteBuffer, 0), defaultWriteBuffer), tally: tally{activeAt: shard.Now()},
	}
	s.configureKeepAlive(keepAliveFor(cfg.KeepAlive))
	return s
}

func (s *Stream) shard() *progress.Shard { return s.home.Shard() }

// SetReadDeadline sets the deadline for blocked and future reads.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.setDeadline(&s.reading, t) }

// SetWriteDeadline sets the deadline for blocked and future writes.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.setDeadline(&s.writing, t) }

// setDeadline takes no lock: net/http calls it several times for each request.
func (s *Stream) setDeadline(d *direction, t time.Time) error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	// A sleeper whose deadline moves back finds that out at the old one.
	at := int64(s.shard().At(t))
	was := d.deadline.Swap(at)
	if at != 0 && (was == 0 || at < was) {
		d.waiter.Wake()
	}
	return nil
}

// usable returns the error that ends a call whatever the connection's state.
func (s *Stream) usable(d *direction) error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	if at := progress.Time(d.deadline.Load()); at != 0 && s.shard().Now() >= at {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// wait is [progress.Shard.Wait], until the direction's deadline at the latest, or until
// the given time if that is not zero.
func (s *Stream) wait(d *direction, until progress.Time, cause progress.Cause, region string) {
	if trace.IsEnabled() {
		defer trace.StartRegion(context.Background(), region).End()
	}
	if deadline := progress.Time(d.deadline.Load()); deadline != 0 && (until == 0 || deadline < until) {
		until = deadline
	}
	s.shard().Wait(&d.waiter, until, cause, s.spin)
}

// Moved implements [ep.Stream].
func (s *Stream) Moved() {
	s.shard().Wake(&s.writing.waiter)
	for _, w := range s.closers {
		s.shard().Wake(w)
	}
}

func (s *Stream) wakeAll() {
	s.shard().Wake(&s.reading.waiter)
	s.Moved()
}

// LostFabric implements [ep.Stream].
func (s *Stream) LostFabric(err error) (regained func()) { return s.lostFabric(err) }

// Ended implements [ep.Stream].
func (s *Stream) Ended(err error) {
	if s.ending.err != nil {
		return
	}
	why, exited := err, errors.Is(err, ep.ErrExited)
	if exited && !s.offer.waits() { // Otherwise the peer has left data unread, which is a reset on TCP too.
		s.ending.notePeer(wire.FlagFin)
	}
	if exited || errors.Is(err, ep.ErrLeft) {
		err = syscall.ECONNRESET
	}
	s.ending.end(err)
	s.evict() // The reader may take its time, and the pool cannot wait.
	s.wakeAll()
	if _, violation := err.(*wire.ProtocolError); violation || !s.ending.peerFinished && !s.closed.Load() { //nolint:errorlint // Links do not wrap it.
		s.broke(why)
	}
}

// fail ends the stream and drops the link.
func (s *Stream) fail(err error) {
	s.Ended(err)
	s.link.Close()
}
