// Package stream makes a byte stream out of a link's frames: the window, the
// closing of each direction, keepalive and deadlines.
//
// Its errors are bare: io.EOF, net.ErrClosed, os.ErrDeadlineExceeded, or why
// the connection broke.
package stream

import (
	"cmp"
	"context"
	"net"
	"os"
	"runtime/trace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/lend"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A Link carries a stream's frames. See [ep.Link] for the methods.
type Link interface {
	Windows() ep.Windows
	Ready()
	Flush()
	Hurry(waited time.Duration)
	Delivered(waited time.Duration) bool
	BorrowParcel(size int) ep.Parcel
	Schedule(time.Duration)
	Probe()
	Status() ep.Status
	Close()
	Release()
}

// Config holds a stream's options. Zero means the default.
type Config struct {
	// A negative KeepAlive or Spin means off.
	KeepAlive, Spin         time.Duration
	ReadBuffer, WriteBuffer int
	// Broke is told, with the shard's lock held, why the connection broke.
	Broke func(error)
}

// A Stream is one end of a connection. Any goroutine may call its methods,
// except those of [ep.Stream], which are for the link.
type Stream struct {
	shared *Set
	serial uint64
	shard  *progress.Shard // Its lock guards the stream.
	link   Link
	broke  func(error)
	owner  lend.Owner // of the buffers that it lends; it is set when first needed

	reader
	receiveWindow
	writer
	sendWindow
	closer
	watchdog

	activeAt progress.Time // when data last came or went

	// err is why no more frames will come, once that is so.
	err error
	// reported is set once a call has returned err.
	reported bool
}

// A direction is what Read and Write each have for waiting.
type direction struct {
	// turn is held through any call that may release the lock, so that calls do not interleave.
	turn     sync.Mutex
	deadline atomic.Int64 // a progress.Time, or zero
	waiter   progress.Waiter
}

// New returns the stream for a link of a shard whose lock is held. It holds
// memory until it is closed.
func New(set *Set, shard *progress.Shard, link Link, cfg Config) *Stream {
	s := &Stream{shared: set, serial: set.nextSerial(), shard: shard, link: link, broke: cfg.Broke, activeAt: shard.Now()}
	spin := progress.NewSpin(cmp.Or(cfg.Spin, DefaultSpin))
	s.reader = reader{spins: [2]progress.Spin{spin, spin}}
	s.writer = writer{spin: spin, maxQueue: cmp.Or(max(cfg.WriteBuffer, 0), defaultWriteBuffer)}
	s.openWindows(link.Windows(), cmp.Or(max(cfg.ReadBuffer, 0), defaultReadBuffer))
	s.shared.pressure.add(s)
	if shard.Provider().SharedMemory {
		s.outbox.copier, s.aside.copier = shard.Copier(), shard.Copier()
	}
	s.linger = -1
	s.startWatchdog(cmp.Or(cfg.KeepAlive, defaultKeepAlive))
	return s
}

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
	at := int64(s.shard.At(t))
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
	if at := progress.Time(d.deadline.Load()); at != 0 && s.shard.Now() >= at {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// wait returns without the lock: at the direction's deadline at the latest, or
// at until if that is not zero.
func (s *Stream) wait(d *direction, until progress.Time, spin *progress.Spin, region string) {
	if trace.IsEnabled() {
		defer trace.StartRegion(context.Background(), region).End()
	}
	if deadline := progress.Time(d.deadline.Load()); deadline != 0 && (until == 0 || deadline < until) {
		until = deadline
	}
	s.shard.Wait(&d.waiter, until, spin)
}

func (s *Stream) wakeAll() {
	s.shard.Wake(&s.reading.waiter)
	s.shard.Wake(&s.writing.waiter)
	s.shard.Wake(&s.closeWaiter)
}

// Ended implements [ep.Stream].
func (s *Stream) Ended(err error) {
	if s.err != nil {
		return
	}
	s.err = err
	s.spill() // The reader may take its time, and the pool cannot wait.
	s.dropOutbox()
	s.settleWindow()
	s.wakeAll()
	if _, violation := err.(*wire.ProtocolError); violation || !s.peerFinished && !s.closed.Load() { //nolint:errorlint // Links do not wrap it.
		s.broke(err)
	}
}

// fail ends the stream and drops the link.
func (s *Stream) fail(err error) {
	s.Ended(err)
	s.link.Close()
}
