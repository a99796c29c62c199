package ofilane_test

import (
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/stream"
)

// pipeSize is what a control socket holds by Linux's defaults.
const pipeSize = 400 << 10

// A pipe is the kernel's part of one control socket.
type pipe struct {
	changed *sync.Cond
	bytes   []byte
	stuck   bool  // Nothing leaves it.
	ended   error // what its reader gets after the bytes
	failure error // what its writer gets
}

func (p *pipe) update(f func()) {
	p.changed.L.Lock()
	defer p.changed.L.Unlock()
	f()
	p.changed.Broadcast()
}

// A pipeEnd is a [control.Socket] that has connected.
type pipeEnd struct {
	control.Socket
	p              *pipe
	writes, closed bool
	resets         bool
}

func (e *pipeEnd) SetInbound()                  { e.resets = true }
func (*pipeEnd) SetOutbound() int               { return pipeSize }
func (*pipeEnd) RoundTrip() time.Duration       { return 50 * time.Microsecond }
func (*pipeEnd) Silence() (time.Duration, bool) { return 0, false }
func (e *pipeEnd) Peek(b []byte) (int, error)   { return e.read(b, false) }
func (e *pipeEnd) Read(b []byte) (int, error)   { return e.read(b, true) }

func (e *pipeEnd) Close() error {
	e.p.update(func() {
		switch e.closed = true; {
		case !e.writes || e.p.ended != nil:
		case e.resets:
			e.p.bytes, e.p.ended = nil, syscall.ECONNRESET
		default:
			e.p.ended = io.EOF
		}
	})
	return nil
}

// await waits until the condition holds, and then calls f.
func (e *pipeEnd) await(condition func() bool, f func() error) (err error) {
	e.p.update(func() {
		for !e.closed && !condition() {
			e.p.changed.Wait()
		}
		if err = net.ErrClosed; !e.closed {
			err = f()
		}
	})
	return err
}

func (e *pipeEnd) read(b []byte, consume bool) (n int, err error) {
	p := e.p
	err = e.await(func() bool { return !p.stuck && (len(p.bytes) > 0 || p.ended != nil) }, func() error {
		if n = copy(b, p.bytes); n == 0 {
			return p.ended
		}
		if consume {
			p.bytes = p.bytes[n:]
		}
		return nil
	})
	return n, err
}

func (e *pipeEnd) WriteNow(b []byte) (n int, err error) {
	p := e.p
	p.update(func() {
		if err = p.failure; err == nil {
			n = min(len(b), pipeSize-len(p.bytes))
		}
		if p.ended == nil { // Otherwise the writer has exited.
			p.bytes = append(p.bytes, b[:n]...)
		}
	})
	return n, err
}

func (e *pipeEnd) Room() (n int) {
	e.p.update(func() { n = max(pipeSize/8*7-len(e.p.bytes), 0) })
	return n
}

func (e *pipeEnd) AwaitRoom() error {
	return e.await(func() bool { return e.p.failure != nil || len(e.p.bytes) <= pipeSize*2/3 }, func() error { return nil })
}

// onStuckSocket runs a test on a connection whose control socket from a to b delivers nothing yet.
func onStuckSocket(t *testing.T, test func(t *testing.T, a, b party, aToB *pipe)) {
	synctest.Test(t, func(t *testing.T) {
		f, done := newFakeOf(128, kind{kernelSockets: true})
		defer done()
		a, b := connect(t, f, stream.Config{Spin: -1})
		defer hangUp(a, b)
		aToB, bToA := &pipe{changed: sync.NewCond(new(sync.Mutex)), stuck: true}, &pipe{changed: sync.NewCond(new(sync.Mutex))}
		locked(a.shard, func() { a.end.UseSockets([]control.Socket{&pipeEnd{p: bToA}, &pipeEnd{p: aToB, writes: true}}) })
		locked(b.shard, func() { b.end.UseSockets([]control.Socket{&pipeEnd{p: aToB}, &pipeEnd{p: bToA, writes: true}}) })
		test(t, a, b, aToB)
	})
}

func TestExitAtAnyTimeAfterCloseOnAFullSocketIsEOF(t *testing.T) {
	for after := time.Duration(0); after < 40*time.Millisecond; after += time.Millisecond {
		onStuckSocket(t, func(t *testing.T, a, b party, aToB *pipe) {
			require.NoError(t, a.s.SetWriteDeadline(time.Now().Add(7*time.Millisecond)))
			written, _ := a.s.Write(text[:1<<20])
			require.NoError(t, a.s.Close())
			pumpFor(after, 10, a, b)
			aToB.update(func() { aToB.ended, aToB.stuck = io.EOF, false })
			got, err := io.ReadAll(b.s)
			require.NoError(t, err, "after %v", after)
			require.Len(t, got, written)
		})
	}
}

func TestFailedOutboundSocketEndsTheConnection(t *testing.T) {
	for _, failure := range []error{syscall.ETIMEDOUT, syscall.ECONNRESET} {
		onStuckSocket(t, func(t *testing.T, a, b party, aToB *pipe) {
			require.NoError(t, <-a.startWrite(100<<10))
			pumpFor(time.Second, 100, a, b) // The lane has said all that it has to.
			aToB.update(func() { aToB.failure, aToB.bytes = failure, nil })
			read := a.startRead(1)
			pumpFor(time.Minute, 60, a, b)
			require.Len(t, read, 1, "the connection hangs after %v", failure)
			require.ErrorIs(t, <-read, failure)
		})
	}
}
