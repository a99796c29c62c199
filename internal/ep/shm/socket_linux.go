package shm

import (
	"cmp"
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/netutil"
)

// OS is the [System] that the process runs on.
type OS struct{}

// Listen implements [System].
func (OS) Listen(name string) (Listener, error) {
	addr, isPath := &net.UnixAddr{Name: name}, !strings.HasPrefix(name, "@")
	if len(name) >= len(unix.RawSockaddrUnix{}.Path) {
		return nil, os.NewSyscallError("bind", unix.ENAMETOOLONG)
	}
	if isPath {
		removeIfStale(addr)
	}
	ln, err := net.ListenUnix("unix", addr)
	if err != nil {
		return nil, netutil.Cause(err)
	}
	if isPath { // Anybody may knock, as on a TCP port. Otherwise only this user gets shm.
		_ = os.Chmod(name, 0o666) //nolint:gosec // The directory says who can reach the socket.
	}
	return unixListener{ln}, nil
}

// removeIfStale removes the socket that a listener has left when it was killed.
func removeIfStale(addr *net.UnixAddr) {
	c, err := net.DialUnix("unix", nil, addr)
	if err == nil {
		_ = c.Close() // Nothing has been written.
	} else if info, _ := os.Lstat(addr.Name); errors.Is(err, unix.ECONNREFUSED) && info != nil && info.Mode().Type() == os.ModeSocket {
		_ = os.Remove(addr.Name) // The bind then says that the name is in use.
	}
}

// Dial implements [System].
func (OS) Dial(from, name string) (Socket, error) {
	var local *net.UnixAddr
	if from != "" {
		local = &net.UnixAddr{Name: from}
	}
	return newUnixSocket(net.DialUnix("unix", local, &net.UnixAddr{Name: name}))
}

type unixListener struct{ ln *net.UnixListener }

func (l unixListener) Accept() (Socket, error) { return newUnixSocket(l.ln.AcceptUnix()) }
func (l unixListener) Close() error            { return netutil.Cause(l.ln.Close()) }

// A unixSocket is a [Socket] that sleeps in Go's poller.
//
// An eventfd would be a little cheaper to ring. But both ends would share its flags and its
// counter, so the peer could make a write to it block for ever.
type unixSocket struct {
	conn *net.UnixConn
	raw  syscall.RawConn
	fd   uintptr // It serves only the calls that follow the handshake, which never run beside Close.
}

func newUnixSocket(c *net.UnixConn, err error) (Socket, error) {
	if err != nil {
		return nil, netutil.Cause(err)
	}
	s := &unixSocket{conn: c}
	s.raw, _ = c.SyscallConn() // These two fail only for a connection that is closed.
	_ = s.raw.Control(func(fd uintptr) { s.fd = fd })
	return s, nil
}

func (s *unixSocket) SameUser() (same bool) {
	_ = s.raw.Control(func(fd uintptr) { // The peer of a closed socket is nobody.
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		same = err == nil && int(peer.Uid) == os.Geteuid()
	})
	return same
}

func (s *unixSocket) Send(b []byte, f File) error {
	var rights []byte
	if f != nil {
		rights = unix.UnixRights(int(f.(memfd)))
	}
	var errno error
	err := s.raw.Control(func(fd uintptr) { errno = unix.Sendmsg(int(fd), b, rights, nil, unix.MSG_NOSIGNAL) })
	return cmp.Or(err, os.NewSyscallError("sendmsg", errno))
}

func (s *unixSocket) Receive(b []byte) (n int, f File, err error) {
	waitErr := s.raw.Read(func(fd uintptr) bool {
		n, f, err = receive(int(fd), b)
		return err != unix.EAGAIN //nolint:errorlint // It is bare.
	})
	return n, f, cmp.Or(netutil.Cause(waitErr), err)
}

// receive peeks first, because a read drops a file for which no descriptor is free.
func receive(socket int, b []byte) (int, File, error) {
	rights := make([]byte, unix.CmsgLen(4)) // It has room for one descriptor, and the kernel drops any others.
	n, rightsLen, flags, _, err := unix.Recvmsg(socket, b, rights, unix.MSG_PEEK|unix.MSG_CMSG_CLOEXEC)
	if err != nil && err != unix.ECONNRESET { //nolint:errorlint // It is bare.
		return 0, nil, err
	}
	if n <= 0 {
		return 0, nil, nil
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:rightsLen]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0]) // Then there are none.
	}
	if len(fds) == 0 && flags&unix.MSG_CTRUNC != 0 {
		return 0, nil, os.NewSyscallError("recvmsg", unix.EMFILE)
	}
	_, _ = unix.Read(socket, b[:n]) // The bytes are there.
	if len(fds) == 0 {
		return n, nil, nil
	}
	f := memfd(fds[0])
	if err := f.check(); err != nil {
		f.Close()
		return 0, nil, err
	}
	return n, f, nil
}

// Ring and HungUp make raw calls, since they cannot block, and an ordinary one would wake the runtime's monitor.
// A failure to ring means that the peer has gone, or has unread bytes to wake it already.
func (s *unixSocket) Ring() {
	var bell byte
	_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, s.fd, uintptr(unsafe.Pointer(&bell)), 1, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
}

func (s *unixSocket) HungUp() bool {
	for {
		poll, now := unix.PollFd{Fd: int32(s.fd), Events: unix.POLLRDHUP}, unix.Timespec{}
		_, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
		if errno != unix.EINTR {
			return poll.Revents != 0
		}
	}
}

func (s *unixSocket) Discard() {
	var bells [1024]byte // That is more than fit in a socket.
	_, _ = unix.Read(int(s.fd), bells[:])
}

func (s *unixSocket) HangUp() { _ = unix.Shutdown(int(s.fd), unix.SHUT_RDWR) } // The peer may have gone.

func (s *unixSocket) Sleep(step func() bool) {
	_ = s.raw.Read(func(uintptr) bool { return step() }) // The only error is the deadline.
}

func (s *unixSocket) SetDeadline(t time.Time) { _ = s.conn.SetReadDeadline(t) } // It fails only once closed.
func (s *unixSocket) Close() error            { return s.conn.Close() }
