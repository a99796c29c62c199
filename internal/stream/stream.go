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
)

// A Link carries a stream's frames. See [ep.Link] for the methods.
// Its lock guards the stream too.
type Link interface {
	sync.Locker
	Ready()
	Flush()
	Wait(w *ep.Waiter, deadline ep.Time, spin *ep.Spin)
	Close()

	Now() ep.Time
	Schedule(time.Duration)
	Probe()
	Heard() ep.Time
	Unacked() bool
	Progress() uint64
	Peer() uint64

	Counters() *ep.Counters
	Usage() (sent, received int64, ringBytes int)
}

// Config holds a stream's options. Zero means the default, and a negative
// duration means off.
type Config struct {
	KeepAlive, Spin         time.Duration
	ReadBuffer, WriteBuffer int
	// Broke is told, with the link's lock held, why the connection broke.
	Broke func(error)
}

const (
	defaultKeepAlive   = 15 * time.Second
	defaultSpin        = 200 * time.Microsecond
	defaultReadBuffer  = 4 << 20
	defaultWriteBuffer = 256 << 10

	// InitialWindow is what each end may write before it hears from the
	// other. Credit returns by the quarter, so 256 KiB are always open.
	InitialWindow = 384 << 10
)

// A Stream is one end of a connection. Any goroutine may call its methods,
// except those of [ep.Stream], which are for the link.
type Stream struct {
	link     Link
	counters *ep.Counters
	broke    func(error)

	reader
	writer
	closer
	watchdog

	// err is why no more frames will come, once that is so.
	err error
	// reported is set once a call has returned err.
	reported bool
}

// A side is what Read and Write each have for waiting.
type side struct {
	// turn is held through a call, so that calls do not interleave.
	turn     sync.Mutex
	deadline atomic.Int64 // an ep.Time, or zero
	waiter   ep.Waiter
}

// New returns the stream for a link whose lock is held.
func New(link Link, cfg Config) *Stream {
	s := &Stream{link: link, counters: link.Counters(), broke: cfg.Broke}
	spin := ep.Spin{Limit: cmp.Or(cfg.Spin, defaultSpin)}
	s.reader = reader{
		window: InitialWindow, granted: InitialWindow, spins: [2]ep.Spin{spin, spin},
		maxWindow: max(InitialWindow, cmp.Or(max(cfg.ReadBuffer, 0), defaultReadBuffer)),
	}
	s.writer = writer{limit: InitialWindow, spin: spin, maxQueue: cmp.Or(max(cfg.WriteBuffer, 0), defaultWriteBuffer)}
	s.linger = -1
	s.startWatchdog(cmp.Or(cfg.KeepAlive, defaultKeepAlive))
	return s
}

// SetReadDeadline sets the deadline for blocked and future reads.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.setDeadline(&s.reading, t) }

// SetWriteDeadline sets the deadline for blocked and future writes.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.setDeadline(&s.writing, t) }

// setDeadline takes no lock: net/http calls it several times for each request.
func (s *Stream) setDeadline(d *side, t time.Time) error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	// A sleeper whose deadline moves back finds that out at the old one.
	at := int64(ep.At(t))
	if was := d.deadline.Swap(at); at != 0 && (was == 0 || at < was) {
		d.waiter.Wake()
	}
	return nil
}

// usable returns the error that ends a call whatever the connection's state.
func (s *Stream) usable(d *side) error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	if at := ep.Time(d.deadline.Load()); at != 0 && s.link.Now() >= at {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (s *Stream) wait(d *side, spin *ep.Spin, region string) {
	if trace.IsEnabled() {
		defer trace.StartRegion(context.Background(), region).End()
	}
	s.link.Wait(&d.waiter, ep.Time(d.deadline.Load()), spin)
}

func (s *Stream) wakeAll() {
	s.reading.waiter.Wake()
	s.writing.waiter.Wake()
	s.closeWaiter.Wake()
}

// Ended implements [ep.Stream].
func (s *Stream) Ended(err error) {
	if s.err != nil {
		return
	}
	s.err = err
	s.inbox.spill() // The reader may take its time, and the pool cannot wait.
	s.outbox.clear()
	s.wakeAll()
	if _, violation := err.(*ep.ProtocolError); violation || !s.peerFinished && !s.closed.Load() { //nolint:errorlint // Links do not wrap it.
		s.broke(err)
	}
}

// fail ends the stream and drops the link.
func (s *Stream) fail(err error) {
	s.Ended(err)
	s.link.Close()
}

// Stats is a stream's counters and windows.
type Stats struct {
	BytesRead, BytesWritten        int64
	MessagesSent, MessagesReceived int64
	Blocked                        time.Duration
	SendWindow                     int
	ReceiveWindow                  int
	Unread                         int
	RingBytes                      int
}

// Stats returns the stream's current Stats.
func (s *Stream) Stats() Stats {
	s.link.Lock()
	defer s.link.Unlock()
	st := Stats{
		BytesRead: s.bytesRead, BytesWritten: int64(s.accepted), Blocked: s.blocked,
		SendWindow: s.room(), ReceiveWindow: s.window, Unread: s.inbox.len,
	}
	st.MessagesSent, st.MessagesReceived, st.RingBytes = s.link.Usage()
	return st
}
