package testenv

import (
	"net/netip"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// CutSockets shuts down this process's TCP connections to an address, and returns their number.
func CutSockets(t testing.TB, addr string) (cut int) {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, entry := range entries {
		n, _ := strconv.Atoi(entry.Name())
		own, err := unix.FcntlInt(uintptr(n), unix.F_DUPFD_CLOEXEC, 0) // The number may soon be another socket's.
		if err != nil {
			continue
		}
		if peer, _ := unix.Getpeername(own); peer != nil {
			if ip4, ok := peer.(*unix.SockaddrInet4); ok && netip.AddrPortFrom(netip.AddrFrom4(ip4.Addr), uint16(ip4.Port)).String() == addr {
				_ = unix.Shutdown(own, unix.SHUT_RDWR) // It may have ended by itself.
				cut++
			}
		}
		require.NoError(t, unix.Close(own))
	}
	return cut
}
