package testenv

import (
	"net/netip"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// EachSocket calls f with each of this process's connections to an address that belongs to libfabric's tcp, and its own port.
// Those are the sockets to which fabricnet has given no keepalive, as it does to control sockets.
func EachSocket(t testing.TB, addr string, f func(fd, port int)) {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, entry := range entries {
		n, _ := strconv.Atoi(entry.Name())
		own, err := unix.FcntlInt(uintptr(n), unix.F_DUPFD_CLOEXEC, 0) // The number may soon be another socket's.
		if err != nil {
			continue
		}
		probes, _ := unix.GetsockoptInt(own, unix.SOL_SOCKET, unix.SO_KEEPALIVE)
		if probes == 0 && addrOf(unix.Getpeername(own)).String() == addr {
			f(own, int(addrOf(unix.Getsockname(own)).Port()))
		}
		require.NoError(t, unix.Close(own))
	}
}

func addrOf(sa unix.Sockaddr, _ error) netip.AddrPort {
	if ip4, ok := sa.(*unix.SockaddrInet4); ok {
		return netip.AddrPortFrom(netip.AddrFrom4(ip4.Addr), uint16(ip4.Port))
	}
	return netip.AddrPort{}
}

// CutSockets shuts down the sockets that [EachSocket] finds, and returns their number.
func CutSockets(t testing.TB, addr string) (cut int) {
	EachSocket(t, addr, func(fd, _ int) {
		_ = unix.Shutdown(fd, unix.SHUT_RDWR) // It may have ended by itself.
		cut++
	})
	return cut
}
