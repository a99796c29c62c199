package fd

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The tests share the process's descriptor table, so none is parallel. The
// helpers open descriptors as a provider does: blocking and inheritable.

// patience turns a hang into a failure.
const patience = time.Minute

// own closes fd when the test ends.
func own(t *testing.T, fd int, err error) int {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return fd
}

func newEvent(t *testing.T) int {
	fd, err := unix.Eventfd(0, 0)
	return own(t, fd, err)
}

// raise makes an event readable.
func raise(t *testing.T, event int) {
	t.Helper()
	_, err := unix.Write(event, []byte{1, 7: 0})
	require.NoError(t, err)
}

func newSocket(t *testing.T, family int) int {
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	return own(t, fd, err)
}

// newListener listens on a free port of the loopback address.
func newListener(t *testing.T) int {
	fd := newSocket(t, unix.AF_INET)
	require.NoError(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	require.NoError(t, unix.Listen(fd, 8))
	return fd
}

// connect returns both ends of a new connection to a listener.
func connect(t *testing.T, listener int) (client, server int) {
	sa, err := unix.Getsockname(listener)
	require.NoError(t, err)
	client = newSocket(t, unix.AF_INET)
	require.NoError(t, unix.Connect(client, sa))
	server, _, err = unix.Accept(listener)
	return client, own(t, server, err)
}

func localAddr(t *testing.T, fd int) netip.AddrPort {
	sa, err := unix.Getsockname(fd)
	require.NoError(t, err)
	in4 := sa.(*unix.SockaddrInet4)
	return netip.AddrPortFrom(netip.AddrFrom4(in4.Addr), uint16(in4.Port))
}

func write(t *testing.T, fd int, s string) {
	t.Helper()
	_, err := unix.Write(fd, []byte(s))
	require.NoError(t, err)
}

// read waits for what comes next on a socket, and returns "" at its end.
func read(t *testing.T, fd int) string {
	t.Helper()
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(patience.Milliseconds()))
	if err == unix.EINTR { //nolint:errorlint // It is bare.
		return read(t, fd)
	}
	require.NoError(t, err)
	require.Equal(t, 1, n, "nothing came")
	b := make([]byte, 64)
	n, err = unix.Read(fd, b)
	require.NoError(t, err)
	return string(b[:n])
}

func newEpoll(t *testing.T, members ...int) int {
	fd, err := unix.EpollCreate1(0)
	own(t, fd, err)
	for _, m := range members {
		join(t, fd, m)
	}
	return fd
}

func join(t *testing.T, epoll, fd int) {
	t.Helper()
	require.NoError(t, unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}))
}

func hasFlag(t *testing.T, fd, get, flag int) bool {
	t.Helper()
	flags, err := unix.FcntlInt(uintptr(fd), get, 0)
	require.NoError(t, err)
	return flags&flag != 0
}

// marked reports whether fd is kept from children.
func marked(t *testing.T, fd int) bool { return hasFlag(t, fd, unix.F_GETFD, unix.FD_CLOEXEC) }
