package sim_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/sim"
)

// forever is the time of what has not happened.
const forever = time.Duration(math.MaxInt64 / 2)

// A span is the virtual time that something took.
type span struct{ from, to time.Duration }

func (s span) overlaps(other span) bool { return s.from <= other.to && other.from <= s.to }
func (s span) length() time.Duration    { return s.to - s.from }

type faultKind string

const (
	paused      faultKind = "paused"
	killed      faultKind = "killed"
	cut         faultKind = "cut off"
	short       faultKind = "short of something"
	queueFailed faultKind = "without a completion queue"
	addressLost faultKind = "without its address"
)

// A disturbance is a fault, as the model hears of it.
type disturbance struct {
	span
	kind    faultKind
	process *process
}

// A listening is the life of one listener.
type listening struct {
	process  *process
	listener net.Listener
	// possibly is from the call of Listen to the return of Close, and surely the time between those calls.
	possibly, surely span
}

// A dial is one call of Dial.
type dial struct {
	span
	process *process
	server  netip.AddrPort
	timeout time.Duration
	err     error
}

// A history is all that the programs of a scenario have seen, and all that was done to them.
type history struct {
	world *sim.World
	logf  func(string, ...any)

	mu           sync.Mutex // The mutex guards the records too.
	disturbances []*disturbance
	listenings   []*listening
	dials        []*dial
	ends         []*end
}

func (h *history) update(change func(now time.Duration)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change(h.world.Now())
}

func (h *history) disturb(kind faultKind, p *process) (end func()) {
	d := &disturbance{span{h.world.Now(), forever}, kind, p}
	h.logf("%v is %s", p, kind)
	h.update(func(time.Duration) { h.disturbances = append(h.disturbances, d) })
	return func() {
		h.logf("%v is no longer %s", p, kind)
		h.update(func(now time.Duration) { d.to = now })
	}
}

func (h *history) beginListening(p *process) *listening {
	l := &listening{process: p, possibly: span{h.world.Now(), forever}, surely: span{forever, forever}}
	h.update(func(time.Duration) { h.listenings = append(h.listenings, l) })
	return l
}

func (h *history) listensOn(l *listening, ln net.Listener) {
	h.update(func(now time.Duration) { l.listener, l.surely.from = ln, now })
}

func (h *history) closingListener(l *listening) {
	h.logf("%v closes its listener", l.process)
	h.update(func(now time.Duration) { l.surely.to = now })
}

func (h *history) endListening(l *listening) {
	h.update(func(now time.Duration) { l.possibly.to = now })
}

// dial returns nil if the dial fails.
func (h *history) dial(p *process, dialer *fabricnet.Dialer, server netip.AddrPort) *end {
	d := &dial{span: span{h.world.Now(), forever}, process: p, server: server, timeout: dialer.Timeout}
	h.update(func(time.Duration) { h.dials = append(h.dials, d) })
	c, err := dialer.DialContext(p.Context(), "tcp", server.String())
	h.update(func(now time.Duration) { d.to, d.err = now, err })
	if err != nil {
		h.logf("%v has dialed for %v: %v", p, d.length(), err)
		return nil
	}
	return h.add(&end{process: p, conn: c.(*fabricnet.Conn), dial: d}, c.LocalAddr(), c.RemoteAddr())
}

func (h *history) accepted(p *process, c *fabricnet.Conn, l *listening) *end {
	return h.add(&end{process: p, conn: c, listening: l}, c.RemoteAddr(), c.LocalAddr())
}

func (h *history) add(e *end, client, server net.Addr) *end {
	e.history, e.id = h, connID{e.conn.Info().Provider, client.String(), server.String()}
	e.opened, e.finishing, e.finished, e.closing = h.world.Now(), forever, forever, span{forever, forever}
	// Each direction starts at a place of its own in the noise.
	e.sendFrom, e.receiveFrom = int64(e.id.hash()%noisePeriod), int64(e.id.hash()>>32%noisePeriod)
	if e.listening != nil {
		e.sendFrom, e.receiveFrom = e.receiveFrom, e.sendFrom
	}
	h.logf("%v is open", e)
	h.update(func(time.Duration) { h.ends = append(h.ends, e) })
	return e
}

// endsOf returns them in an order that does not depend on Go's scheduler.
func (h *history) endsOf(p *process) (ends []*end) {
	h.update(func(time.Duration) {
		ends = slices.DeleteFunc(slices.Clone(h.ends), func(e *end) bool { return e.process != p })
	})
	slices.SortFunc(ends, func(a, b *end) int { return cmp.Compare(a.id.hash(), b.id.hash()) })
	return ends
}

// unfinished lists the calls that have not returned.
func (h *history) unfinished() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var b strings.Builder
	for _, d := range h.dials {
		if d.to == forever {
			fmt.Fprintf(&b, "%v has been dialing since %v\n", d.process, d.from)
		}
	}
	for _, e := range h.ends {
		for _, c := range slices.Concat(e.reads, e.writes) {
			if c.to == forever {
				fmt.Fprintf(&b, "%v: %v\n", e, c)
			}
		}
	}
	return b.String()
}

// A connID is what both ends know of their connection.
type connID struct{ provider, client, server string }

func (id connID) hash() uint64 {
	h := fnv.New64a()
	fmt.Fprint(h, id)
	return rand.NewPCG(h.Sum64(), 0).Uint64()
}

// noisePeriod is prime, so that bytes which are lost or repeated in pieces of any usual size show.
const noisePeriod = 1_048_583

var noise = func() []byte {
	b := make([]byte, noisePeriod)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // It never fails.
	return append(b, b...)
}()

// A call is one that reads or writes.
type call struct {
	span
	name     string
	deadline time.Duration
	offset   int64 // in the stream, before the call
	size, n  int
	err      error
}

func (c *call) String() string {
	return fmt.Sprintf("%s of %d bytes at offset %d, begun at %v, gives %d and %v", c.name, c.size, c.offset, c.from, c.n, c.err)
}

// An end is one end of a connection. It checks the bytes that it reads, and records the rest for the model.
type end struct {
	history   *history
	process   *process
	conn      *fabricnet.Conn
	id        connID
	dial      *dial      // which is nil on a server
	listening *listening // which is nil on a client

	sendFrom, receiveFrom int64

	opened        time.Duration
	reads, writes []*call
	got, sent     int64
	garbled       *call         // the first read that gave wrong bytes
	echoes        bool          // A copy makes its calls, so only their totals are known.
	finishing     time.Duration // when CloseWrite or Close was first called
	finished      time.Duration // when one of them first returned
	closing       span
	aborted       bool // SetLinger(0) has been called.
	// SetReadBuffer has returned at readBufferFrom, if it has been called.
	readBuffer     int
	readBufferFrom time.Duration
}

func (e *end) String() string {
	return fmt.Sprintf("%v's end of %s to %s on %s", e.process, e.id.client, e.id.server, e.id.provider)
}

func (e *end) moved() (n int64) {
	e.history.update(func(time.Duration) { n = e.got + e.sent })
	return n
}

func (e *end) sawEOF() bool { return errors.Is(e.reads[len(e.reads)-1].err, io.EOF) }

// expectEcho says that the peer sends back what this end writes.
func (e *end) expectEcho() { e.receiveFrom = e.sendFrom }

// record makes a call, and adds it to the list and its bytes to the total.
func (e *end) record(c *call, deadline time.Time, list *[]*call, total *int64, do func() (int, error)) {
	e.history.update(func(now time.Duration) {
		c.span, c.offset, c.deadline, *list = span{now, forever}, *total, forever, append(*list, c)
		if !deadline.IsZero() {
			c.deadline = now + time.Until(deadline)
		}
	})
	n, err := do()
	e.history.update(func(now time.Duration) { c.to, c.n, c.err, *total = now, n, err, *total+int64(n) })
	e.history.logf("%v: %v", e, c)
}

func (c *call) usable() bool { return c.err == nil || errors.Is(c.err, os.ErrDeadlineExceeded) }

func (e *end) write(size int, deadline time.Time, write func([]byte) (int, error)) (usable bool) {
	c := &call{name: "a write", size: size}
	_ = e.conn.SetWriteDeadline(deadline) // If the connection is closed, the write says so.
	e.record(c, deadline, &e.writes, &e.sent, func() (int, error) {
		// The buffer is spoilt afterwards, since the connection must have no more use for it.
		buf := bytes.Clone(noise[(e.sendFrom+c.offset)%noisePeriod:][:size])
		defer clear(buf)
		return write(buf)
	})
	return c.usable()
}

var readBuffers = sync.Pool{New: func() any { return new([1 << 20]byte) }}

func (e *end) read(size int, deadline time.Time, read func([]byte) (int, error)) (usable bool) {
	c, buf := &call{name: "a read", size: size}, readBuffers.Get().(*[1 << 20]byte)
	defer readBuffers.Put(buf)
	_ = e.conn.SetReadDeadline(deadline) // If the connection is closed, the read says so.
	e.record(c, deadline, &e.reads, &e.got, func() (int, error) { return read(buf[:size]) })
	if !bytes.Equal(buf[:c.n], noise[(e.receiveFrom+c.offset)%noisePeriod:][:c.n]) {
		e.garbled = cmp.Or(e.garbled, c)
	}
	return c.usable()
}

// echo is io.Copy from the connection to itself.
func (e *end) echo() {
	e.echoes = true
	c := &call{name: "an echo", size: math.MaxInt32}
	e.record(c, time.Time{}, &e.writes, &e.sent, func() (int, error) {
		n, err := io.Copy(e.conn, e.conn)
		return int(n), err
	})
	e.history.update(func(time.Duration) { e.got = e.sent })
}

func (e *end) closeWrite() {
	e.history.update(func(now time.Duration) { e.finishing = min(e.finishing, now) })
	err := e.conn.CloseWrite()
	if err == nil {
		e.history.update(func(now time.Duration) { e.finished = min(e.finished, now) })
	}
	e.history.logf("%v has half-closed: %v", e, err)
}

func (e *end) setReadBuffer(size int) {
	if e.conn.SetReadBuffer(size) == nil {
		e.history.update(func(now time.Duration) { e.readBuffer, e.readBufferFrom = size, now })
		e.history.logf("%v has a read buffer of %d", e, size)
	}
}

func (e *end) abort() {
	e.history.update(func(time.Duration) { e.aborted = true })
	_ = e.conn.SetLinger(0) // The connection may have been closed by now.
}

// close may be called by several goroutines. The call that does the closing is the one that succeeds.
func (e *end) close() {
	e.history.update(func(now time.Duration) { e.finishing, e.closing.from = min(e.finishing, now), min(e.closing.from, now) })
	err := e.conn.Close()
	e.history.update(func(now time.Duration) {
		if e.finished = min(e.finished, now); err == nil {
			e.closing.to = now
			e.history.logf("%v has closed, from %v; aborted: %t", e, e.closing.from, e.aborted)
		}
	})
}
