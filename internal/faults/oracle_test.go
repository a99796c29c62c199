//go:build linux

package faults

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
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
// A peer hears of a call a moment after it returns, so each action waits for that.
// TCP's on loopback is late only while the kernel has put its interrupt work off.
type twin struct {
	tcp, fabric view
	peer        *twin

	closed, readClosed, writeClosed bool
	aborts                          bool // Close will reset
	reset                           bool // TCP has reported ECONNRESET
}

func (e *twin) unread() int { return e.peer.tcp.out.done - e.tcp.in.done }

func (e *twin) stats() fabricnet.Stats { return e.fabric.socket.(*fabricnet.Conn).Stats() }

// awaitTCP waits until the TCP twin is in none of the states.
func (e *twin) awaitTCP(t *rapid.T, leaves ...uint8) {
	if e.closed {
		return
	}
	raw, err := e.tcp.socket.(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	eventually(t, patience(), func() error {
		var info *unix.TCPInfo
		var infoErr error
		err := raw.Control(func(fd uintptr) { info, infoErr = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
		if err = errors.Join(err, infoErr); err == nil && slices.Contains(leaves, info.State) {
			return fmt.Errorf("TCP is still in state %d", info.State)
		}
		return err
	})
}

// beforeFin are the states of a socket that has had neither FIN nor a reset.
var beforeFin = []uint8{unix.BPF_TCP_ESTABLISHED, unix.BPF_TCP_FIN_WAIT1, unix.BPF_TCP_FIN_WAIT2}

// compare makes a call at both twins, and reports whether it succeeded.
func (e *twin) compare(t *rapid.T, call func(*view) outcome) bool {
	want, got := call(&e.tcp), call(&e.fabric)
	e.reset = e.reset || want.Err == "ECONNRESET"
	// A known difference: Linux reports a reset to Read only once.
	if e.reset && want.Err == "EOF" && got.Err == "ECONNRESET" {
		want.Op, want.Err = got.Op, got.Err
	}
	require.Equal(t, want, got)
	return want.Err == ""
}

// control is compare for a call that moves no bytes.
func (e *twin) control(t *rapid.T, call func(socket) error) bool {
	return e.compare(t, func(v *view) outcome { return outcomeOf(0, call(v.socket)) })
}

func (e *twin) setLinger(t *rapid.T) {
	e.aborts = e.control(t, func(s socket) error { return s.SetLinger(0) })
}

func (e *twin) close(t *rapid.T) {
	if e.aborts && e.writeClosed {
		t.Skip("a known difference: after FIN, an abort looks like an orderly Close")
	}
	e.control(t, socket.Close)
	e.closed = true
	e.peer.awaitTCP(t, beforeFin...)
	awaitNoConnections(t)
}

func awaitNoConnections(t fataler) {
	eventually(t, patience(), func() error { return atMost("connections", fabricnet.ReadMetrics().Connections, 0) })
}

func (e *twin) closeWrite(t *rapid.T) {
	before := e.stats().MessagesSent
	if !e.control(t, socket.CloseWrite) || e.writeClosed {
		return
	}
	e.peer.awaitTCP(t, beforeFin...)
	if e.peer.writeClosed || e.peer.closed {
		e.awaitTCP(t, unix.BPF_TCP_LAST_ACK)
	}
	if e.writeClosed = true; !e.peer.closed {
		eventually(t, patience(), func() error {
			return atMost("messages under way", max(before+1, e.stats().MessagesSent)-e.peer.stats().MessagesReceived, 0)
		})
	}
}

// A known difference: CloseRead discards, where Linux goes on delivering.
func (e *twin) closeRead(t *rapid.T) {
	if e.control(t, socket.CloseRead) {
		e.readClosed = true
		e.tcp.read(e.unread(), patience())
	}
}

func drawDeadline(t *rapid.T) time.Duration {
	return rapid.SampledFrom([]time.Duration{patience(), patience(), patience(), -1}).Draw(t, "deadline")
}

func (e *twin) write(t *rapid.T) {
	if e.peer.readClosed && !e.peer.closed {
		t.Skip("see closeRead")
	}
	// Neither twin may block: how much fits is each one's own affair.
	n := rapid.IntRange(0, max(0, 32*kib-e.peer.unread())).Draw(t, "bytes")
	deadline := drawDeadline(t)
	if e.compare(t, func(v *view) outcome { return v.write(n, deadline) }) && n > 0 && e.peer.closed {
		e.awaitTCP(t, unix.BPF_TCP_CLOSE_WAIT) // The write draws a reset.
	}
	if !e.peer.closed {
		eventually(t, patience(), func() error {
			return atMost("bytes under way", e.peer.unread()-e.peer.stats().Unread, 0)
		})
	}
}

func (e *twin) read(t *rapid.T) {
	n := rapid.IntRange(0, e.unread()+1).Draw(t, "bytes")
	deadline := drawDeadline(t)
	ended := e.closed || e.readClosed || e.peer.closed || e.peer.writeClosed
	if e.readClosed && !e.closed && n > 0 && deadline > 0 {
		require.Equal(t, outcomeOf(0, io.EOF), e.fabric.read(n, deadline)) // See closeRead.
		return
	}
	if n > e.unread() && !ended && deadline > 0 {
		// Under load, a short deadline could pass before the bytes are read.
		n = e.unread()
		e.compare(t, func(v *view) outcome { return v.read(n, deadline) })
		n, deadline = 1, time.Millisecond
	}
	e.compare(t, func(v *view) outcome { return v.read(n, deadline) })
}

func (e *twin) actions(name string, all map[string]func(*rapid.T)) {
	for verb, action := range map[string]func(*rapid.T){
		"writes":       e.write,
		"writes again": e.write,
		"reads":        e.read,
		"reads again":  e.read,
		"closes write": e.closeWrite,
		"closes read":  e.closeRead,
		"sets linger":  e.setLinger,
		"closes":       e.close,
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

		actions := make(map[string]func(*rapid.T))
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
