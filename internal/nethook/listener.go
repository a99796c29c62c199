//go:build linux

package nethook

import (
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/listen"
	"github.com/fabricnet/fabricnet/internal/netutil"
)

// A listener has the methods of a [net.TCPListener].
//
// A program that takes the descriptor before its first Accept may accept from that alone. It would never
// see the clients that came by a fabric, so the listener is a plain socket from then until Accept is called.
type listener struct {
	addr    net.Addr
	socket  *net.TCPListener // It is nil if no provider has one.
	options optionSocket

	mu       sync.Mutex
	serving  deadlineListener // It is nil while the listener is a plain socket.
	lent     *os.File         // It is the socket, once the program has asked for that.
	deadline time.Time
	accepts  bool // Accept has been called.
	closed   bool
}

type deadlineListener interface {
	net.Listener
	SetDeadline(time.Time) error
}

func newListener(ln net.Listener, err error) (net.Listener, error) {
	if err != nil {
		return nil, err
	}
	return &listener{addr: ln.Addr(), socket: netutil.Inside[*listen.Listener](ln).Socket(), serving: ln.(deadlineListener)}, nil
}

func (l *listener) wrap(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: l.addr, Err: err}
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	serving, err := l.resume()
	if err != nil {
		return nil, err
	}
	c, err := serving.Accept()
	if tcp, ok := c.(*net.TCPConn); ok {
		return tcp, nil
	}
	return newConn(c, err)
}

func (l *listener) resume() (net.Listener, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch l.accepts = true; {
	case l.serving != nil:
		return l.serving, nil
	case l.closed:
		return nil, l.wrap("accept", net.ErrClosed)
	}
	ln, err := net.FileListener(l.lent) // That comes back to Adopt.
	if err != nil {
		return nil, err
	}
	l.serving = ln.(*net.TCPListener)
	return l.serving, l.serving.SetDeadline(l.deadline)
}

func (l *listener) SetDeadline(t time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch l.deadline = t; {
	case l.serving != nil:
		return l.serving.SetDeadline(t)
	case l.closed:
		return l.wrap("set", net.ErrClosed)
	}
	return nil
}

func (l *listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return l.wrap("close", net.ErrClosed)
	}
	l.closed = true
	l.options.close()
	if l.lent != nil {
		_ = l.lent.Close() // It has nothing to flush.
	}
	if l.serving == nil {
		return nil
	}
	return l.serving.Close()
}

// lend returns the listening socket.
func (l *listener) lend() (syscall.RawConn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lent == nil {
		var err error
		if l.lent, err = l.socket.File(); err != nil {
			return nil, err
		}
	}
	if !l.accepts && l.serving != nil {
		_ = l.serving.Close() // The socket lives on.
		l.serving = nil
	}
	return l.lent.SyscallConn()
}

func (l *listener) SyscallConn() (syscall.RawConn, error) {
	if l.socket == nil {
		return controlOnly(l.options.control), nil
	}
	raw, err := l.lend()
	if err != nil {
		return nil, err
	}
	return controlOnly(raw.Control), nil
}

func (l *listener) File() (*os.File, error) {
	if l.socket == nil {
		return nil, l.wrap("file", errNoFile)
	}
	raw, err := l.lend()
	if err != nil {
		return nil, err
	}
	var fd int
	if raw.Control(func(lent uintptr) { fd, err = unix.FcntlInt(lent, unix.F_DUPFD_CLOEXEC, 0) }) != nil {
		err = net.ErrClosed
	}
	if err != nil {
		return nil, l.wrap("file", err)
	}
	return os.NewFile(uintptr(fd), l.lent.Name()), nil
}

// controlOnly is the [syscall.RawConn] of a listener, as in package net.
type controlOnly func(func(fd uintptr)) error

func (c controlOnly) Control(f func(fd uintptr)) error { return c(f) }
func (controlOnly) Read(func(fd uintptr) bool) error   { return syscall.EINVAL }
func (controlOnly) Write(func(fd uintptr) bool) error  { return syscall.EINVAL }
