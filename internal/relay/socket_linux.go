package relay

import (
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/netutil"
)

// A Socket is one of package net's stream connections, as the source or the
// sink of a copy. Its deadlines and its Close work as they do for Read and Write.
type Socket struct {
	conn net.Conn
	raw  syscall.RawConn
}

// SocketOf returns nil unless v is such a connection.
func SocketOf(v any) *Socket {
	conn, ok := v.(interface {
		net.Conn
		syscall.Conn
	})
	if !ok || PackageOf(v) != "net" {
		return nil
	}
	raw, err := conn.SyscallConn()
	if addr := conn.LocalAddr(); err != nil || addr == nil || addr.Network() != "tcp" && addr.Network() != "unix" {
		return nil
	}
	return &Socket{conn, raw}
}

// AwaitData waits until a read need not.
func (s *Socket) AwaitData() error { return s.wrap("read", s.raw.Read(polls(unix.POLLIN))) }

// AwaitRoom implements [transport.Sink].
func (s *Socket) AwaitRoom() error { return s.wrap("write", s.raw.Write(polls(unix.POLLOUT))) }

// polls returns a function that reports whether a socket is ready. Unlike a peek,
// it leaves the socket's error for the call that follows.
func polls(events int16) func(fd uintptr) bool {
	return func(fd uintptr) bool {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
		return n > 0 || err != nil
	}
}

// readNow returns no bytes and no error if there is nothing to read yet.
func (s *Socket) readNow(p []byte) (int, error) {
	n, err := s.callNow("read", s.raw.Read, unix.Read, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return max(n, 0), err
}

// WriteNow implements [transport.Sink].
func (s *Socket) WriteNow(p []byte) (int, error) {
	n, err := s.callNow("write", s.raw.Write, unix.Write, p)
	return max(n, 0), err
}

// callNow makes a system call once. The count is negative if that would have had to wait.
func (s *Socket) callNow(op string, direction func(func(uintptr) bool) error, call func(int, []byte) (int, error), p []byte) (n int, err error) {
	var errno error
	err = direction(func(fd uintptr) bool {
		n, errno = call(int(fd), p)
		return true
	})
	if errno != nil && errno != unix.EAGAIN && errno != unix.EINTR { //nolint:errorlint // The errors of package unix are bare.
		err = os.NewSyscallError(op, errno)
	}
	return n, s.wrap(op, err)
}

// wrap words an error as the connection's own Read or Write would.
func (s *Socket) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	local := s.conn.LocalAddr()
	return &net.OpError{Op: op, Net: local.Network(), Source: local, Addr: s.conn.RemoteAddr(), Err: netutil.Cause(err)}
}
