// Package nettest checks that a transport behaves as TCP does in package net.
//
// It runs [golang.org/x/net/nettest.TestConn], and adds half-close, error
// types, deadlines, buffering, listeners, and checksummed transfers at sizes
// around each of fabricnet's ring boundaries. To try your own fabric:
//
//	func TestFabric(t *testing.T) {
//		nettest.Suite{
//			Listen: fabricnet.Listen,
//			Dial:   fabricnet.DialContext,
//			Host:   "192.0.2.1", // the RDMA device's address
//		}.Run(t)
//	}
//
// Package net's own Listen and Dialer pass the same suite on Linux.
package nettest

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/net/nettest"
)

// A Suite names the transport to test. Both ends run in the calling process.
type Suite struct {
	// Listen is called as [net.Listen] is. Its listeners need a SetDeadline
	// method.
	Listen func(network, address string) (net.Listener, error)

	// Dial is called as [net.Dialer.DialContext] is. Connections, dialed or
	// accepted, need the CloseRead, CloseWrite and SetLinger methods of
	// [net.TCPConn]. If they have the WriteFunc, ReadFunc and WriteBuffers
	// methods of fabricnet's, those are tested too.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// Host is the local IP address to listen on. Empty means 127.0.0.1.
	Host string
}

// Run runs the suite as subtests of t.
func (s Suite) Run(t *testing.T) {
	if s.Host == "" {
		s.Host = "127.0.0.1"
	}
	t.Run("Conn", func(t *testing.T) { nettest.TestConn(t, s.pipe) })
	t.Run("Close", s.testClose)
	t.Run("Errors", s.testErrors)
	t.Run("Deadlines", s.testDeadlines)
	t.Run("Listener", s.testListener)
	t.Run("Transfer", s.testTransfer)
	t.Run("Lending", s.testLending)
}

const (
	// patience turns a hang into a failure. It allows for an emulated machine.
	patience = 2 * time.Minute
	// moment is long enough for most calls to block. No result depends on it.
	moment = 20 * time.Millisecond
)

var past = time.Unix(1, 0)

type conn interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
	SetLinger(sec int) error
}

func (s Suite) pipe() (client, server net.Conn, stop func(), err error) {
	ln, err := s.Listen("tcp", net.JoinHostPort(s.Host, "0"))
	if err != nil {
		return nil, nil, nil, err
	}
	defer ln.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	context.AfterFunc(ctx, func() { ln.Close() })

	if client, err = s.Dial(ctx, "tcp", ln.Addr().String()); err != nil {
		return nil, nil, nil, err
	}
	if server, err = ln.Accept(); err != nil {
		client.Close()
		return nil, nil, nil, err
	}
	return client, server, func() { client.Close(); server.Close() }, nil
}

// own closes c when the test ends, or sooner if the test hangs.
func own(t *testing.T, c io.Closer) {
	watchdog := time.AfterFunc(patience, func() {
		t.Errorf("no result after %v: closing the %T", patience, c)
		c.Close()
	})
	t.Cleanup(func() {
		watchdog.Stop()
		c.Close()
	})
}

func ownConn(t *testing.T, c net.Conn) conn {
	t.Helper()
	own(t, c)
	full, ok := c.(conn)
	if !ok {
		t.Fatalf("%T lacks CloseRead, CloseWrite or SetLinger", c)
	}
	return full
}

func (s Suite) listen(t *testing.T) net.Listener {
	t.Helper()
	ln, err := s.Listen("tcp", net.JoinHostPort(s.Host, "0"))
	must(t, err)
	own(t, ln)
	return ln
}

func (s Suite) dial(t *testing.T, ln net.Listener) conn {
	t.Helper()
	// The connection must outlive its dial's context.
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c, err := s.Dial(ctx, "tcp", ln.Addr().String())
	must(t, err)
	return ownConn(t, c)
}

func accept(t *testing.T, ln net.Listener) conn {
	t.Helper()
	c, err := ln.Accept()
	must(t, err)
	return ownConn(t, c)
}

// runPair runs f as a subtest on the two ends of a new connection.
func (s Suite) runPair(t *testing.T, name string, f func(t *testing.T, client, server conn)) {
	t.Run(name, func(t *testing.T) {
		ln := s.listen(t)
		f(t, s.dial(t, ln), accept(t, ln))
	})
}

// A call is a function running in its own goroutine.
type call chan error

func start(f func() error) call {
	c := make(call, 1)
	go func() { c <- f() }()
	return c
}

// blocked starts f, which has no reason to return yet, and lets it block.
func blocked(t *testing.T, f func() error) call {
	t.Helper()
	c := start(f)
	select {
	case err := <-c:
		t.Fatalf("a call that should block returned %v", err)
	case <-time.After(moment):
	}
	return c
}

func (c call) wait(t *testing.T) error {
	t.Helper()
	select {
	case err := <-c:
		return err
	case <-time.After(patience):
		t.Fatalf("a call is still blocked after %v", patience)
		return nil
	}
}

func readByte(c net.Conn) error {
	_, err := c.Read(make([]byte, 1))
	return err
}

func write(c net.Conn, p []byte) error {
	n, err := c.Write(p)
	if err == nil && n != len(p) {
		return io.ErrShortWrite
	}
	return err
}

// flood writes far more than any window holds, and stops at the first error.
func flood(c net.Conn) error {
	for range 1024 {
		if err := write(c, payload(0, 1<<20)); err != nil {
			return err
		}
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// checkCarries checks that a few bytes get from one end to the other.
func checkCarries(t *testing.T, from, to net.Conn) {
	t.Helper()
	must(t, write(from, payload(0, 100)))
	must(t, expect(to, payload(0, 100)))
}

func checkEOF(t *testing.T, err error) {
	t.Helper()
	if err != io.EOF { //nolint:errorlint // Callers compare with ==, so it must be bare.
		t.Errorf("got %v, want a bare io.EOF", err)
	}
}

// checkOpError checks that err is op's *net.OpError around one of the causes.
func checkOpError(t *testing.T, err error, op string, causes ...error) {
	t.Helper()
	e, ok := err.(*net.OpError) //nolint:errorlint // Callers assert the outermost type.
	if !ok {
		t.Errorf("%s: got %T (%v), want a *net.OpError around %q", op, err, err, causes)
		return
	}
	if e.Op != op || e.Net != "tcp" || e.Addr == nil {
		t.Errorf("got %q, want it to name %q, tcp and an address", err, op)
	}
	for _, cause := range causes {
		if errors.Is(err, cause) {
			return
		}
	}
	t.Errorf("got %q, want it to wrap one of %q", err, causes)
}
