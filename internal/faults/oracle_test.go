//go:build linux

package faults

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// A socket is what *net.TCPConn and *fabricnet.Conn have in common.
type socket interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
	SetLinger(sec int) error
}

// An outcome is what a caller can tell of a call's result.
type outcome struct {
	N       int
	Op, Err string
}

func outcomeOf(n int, err error) outcome {
	o := outcome{N: n}
	if op, ok := err.(*net.OpError); ok { //nolint:errorlint // It must be outermost.
		o.Op = op.Op
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		o.Err = unix.ErrnoName(errno)
		return o
	}
	for _, known := range []error{io.EOF, net.ErrClosed, os.ErrDeadlineExceeded, err} {
		if err != nil && errors.Is(err, known) {
			o.Err = known.Error()
			break
		}
	}
	return o
}

// A view is one end of one connection, with its places in the two streams.
type view struct {
	socket
	out, in flow
}

func (v *view) write(n int, deadline time.Duration) outcome {
	_ = v.SetWriteDeadline(time.Now().Add(deadline)) // If this fails, so does Write.
	n, err := v.Write(v.out.peek(n))
	v.out.done += n
	return outcomeOf(n, err)
}

func (v *view) read(n int, deadline time.Duration) outcome {
	_ = v.SetReadDeadline(time.Now().Add(deadline)) // If this fails, so does Read.
	if n == 0 {
		return outcomeOf(v.Read(nil))
	}
	before := v.in.done
	err := v.in.read(v, n)
	return outcomeOf(v.in.done-before, err)
}

// A twin is the same end of two connections: Go's TCP, and the one under test.
type twin struct {
	tcp, fabric view
	peer        *twin

	closed, readClosed, writeClosed bool
	reset                           bool // TCP has reported ECONNRESET
}

func (e *twin) unread() int { return e.peer.tcp.out.done - e.tcp.in.done }

// compare makes a call at both twins, and returns TCP's outcome.
func (e *twin) compare(t *rapid.T, call func(*view) outcome) outcome {
	want := call(&e.tcp)
	e.reset = e.reset || want.Err == "ECONNRESET"
	got := call(&e.fabric)
	// On loopback, TCP hears of a reset within the call that causes it. On a
	// fabric the news is under way, and until it comes calls succeed.
	for start := time.Now(); e.peer.closed && want.Err != "" && got.Err == "" && time.Since(start) < stretch(time.Second); {
		time.Sleep(time.Millisecond)
		got = call(&e.fabric)
	}
	require.Equal(t, want, got)
	return want
}

// control makes a call that moves no bytes.
func (e *twin) control(t *rapid.T, call func(socket) error) {
	e.compare(t, func(v *view) outcome { return outcomeOf(0, call(v.socket)) })
}

func drawDeadline(t *rapid.T) time.Duration {
	return rapid.SampledFrom([]time.Duration{patience(), patience(), patience(), -1}).Draw(t, "deadline")
}

func (e *twin) write(t *rapid.T) {
	// Neither twin may block: how much fits is each one's own affair.
	n := rapid.IntRange(0, max(0, 32*kib-e.peer.unread())).Draw(t, "bytes")
	deadline := drawDeadline(t)
	e.compare(t, func(v *view) outcome { return v.write(n, deadline) })

	// What the peer's Close does depends on whether the bytes have arrived.
	if !e.peer.closed && !e.peer.readClosed {
		eventually(t, patience(), func() error {
			return atMost("bytes under way", e.peer.unread()-e.peer.fabric.socket.(*fabricnet.Conn).Stats().Unread, 0)
		})
	}
}

func (e *twin) read(t *rapid.T) {
	n := rapid.IntRange(0, e.unread()+1).Draw(t, "bytes")
	deadline := drawDeadline(t)
	ended := e.closed || e.readClosed || e.peer.closed || e.peer.writeClosed
	if n > e.unread() && !ended && deadline > 0 {
		// Under load, a short deadline could pass before the bytes are read.
		n = e.unread()
		require.Equal(t, e.tcp.read(n, deadline), e.fabric.read(n, deadline))
		n, deadline = 1, time.Millisecond
	}
	want, got := e.tcp.read(n, deadline), e.fabric.read(n, deadline)
	if e.reset && want.Err == "EOF" && got.Err == "ECONNRESET" {
		want.Op, want.Err = got.Op, got.Err // A known difference: Linux reports a reset only once.
	}
	e.reset = e.reset || want.Err == "ECONNRESET"
	require.Equal(t, want, got)
}

// discard makes up for a known difference: after CloseRead, Linux still
// delivers what arrives.
func (e *twin) discard() {
	if !e.readClosed || e.closed {
		return
	}
	// Reading further would use up a pending error.
	if n := e.unread(); n > 0 {
		e.tcp.read(n, patience())
	}
}

func (e *twin) actions(name string, all map[string]func(*rapid.T)) {
	for verb, action := range map[string]func(*rapid.T){
		"writes":       e.write,
		"writes again": e.write,
		"reads":        e.read,
		"reads again":  e.read,
		"closes write": func(t *rapid.T) { e.control(t, socket.CloseWrite); e.writeClosed = true },
		"closes read":  func(t *rapid.T) { e.control(t, socket.CloseRead); e.readClosed = true },
		"sets linger":  func(t *rapid.T) { e.control(t, func(s socket) error { return s.SetLinger(0) }) },
		"closes":       func(t *rapid.T) { e.control(t, socket.Close); e.closed = true },
	} {
		all[name+" "+verb] = action
	}
}

func TestCallsHaveTheSameOutcomesAsOnTCP(t *testing.T) {
	needFabric(t)
	plain, ln := plainListener(t), testenv.Listen(t)
	rapid.Check(t, func(t *rapid.T) {
		var client, server twin
		client.peer, server.peer = &server, &client
		client.tcp.socket, server.tcp.socket = connect(t, plain, net.Dial)
		client.fabric.socket, server.fabric.socket = connect(t, ln, (&fabricnet.Dialer{Config: testenv.Config()}).Dial)

		actions := map[string]func(*rapid.T){"": func(*rapid.T) { client.discard(); server.discard() }}
		client.actions("client", actions)
		server.actions("server", actions)
		t.Repeat(actions)
	})
}

func connect(t *rapid.T, ln net.Listener, dial func(network, address string) (net.Conn, error)) (socket, socket) {
	client, err := dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	server, err := ln.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	return client.(socket), server.(socket)
}
