//go:build linux

package nethook

import (
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/listen"
	"github.com/fabricnet/fabricnet/internal/netutil"
)

// A listener has the methods of a [net.TCPListener].
//
// A program that takes the descriptor before its first Accept may accept from that alone. It would never
// see the clients that came by a fabric, so the listener is a plain socket from then until Accept is called.
type listener struct {
	addr      net.Addr
	socket    *net.TCPListener // It is nil if no provider has one.
	options   optionSocket
	keepAlive net.KeepAliveConfig

	mu       sync.Mutex
	serving  deadlineListener // It is nil while the listener is a plain socket.
	lent     *os.File         // It is the socket, once the program has asked for that.
	early    []net.Conn       // They had come by then.
	deadline time.Time
	accepts  bool // Accept has been called.
	closed   bool
}

type deadlineListener interface {
	net.Listener
	SetDeadline(time.Time) error
}

func newListener(keepAlive net.KeepAliveConfig, ln net.Listener, err error) (net.Listener, error) {
	if err != nil {
		return nil, err
	}
	return &listener{addr: ln.Addr(), socket: netutil.Inside[*listen.Listener](ln).Socket(), keepAlive: keepAlive, serving: ln.(deadlineListener)}, nil
}

func (l *listener) wrap(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: l.addr, Err: err}
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	serving, c, err := l.resume()
	if c == nil && err == nil {
		c, err = serving.Accept()
	}
	if tcp, ok := c.(*net.TCPConn); ok { // The listener that has taken this one's place has the defaults.
		_ = tcp.SetKeepAliveConfig(l.keepAlive) // Package net ignores that error too.
		return tcp, nil
	}
	return newConn(c, err)
}

// resume returns a connection that has come early, or else what to wait on.
func (l *listener) resume() (_ net.Listener, early net.Conn, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accepts = true; l.closed {
		return nil, nil, l.wrap("accept", net.ErrClosed)
	}
	if l.serving == nil {
		ln, err := net.FileListener(l.lent) // That comes back to Adopt.
		if err != nil {
			return nil, nil, err
		}
		l.serving = ln.(*net.TCPListener)
		_ = l.serving.SetDeadline(l.deadline) // It is open.
	}
	if len(l.early) > 0 {
		early, l.early = l.early[0], l.early[1:]
	}
	return l.serving, early, nil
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
	for _, c := range l.early {
		_, _ = c.(*fabricnet.Conn).SetLinger(0), c.Close() // No program has seen it.
	}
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
		_, _ = l.serving.SetDeadline(time.Time{}), netutil.Inside[*listen.Listener](l.serving).Drain() // The socket lives on.
		for c, err := l.serving.Accept(); err == nil; c, err = l.serving.Accept() {
			l.early = append(l.early, c)
		}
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
