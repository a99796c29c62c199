package kernel

import (
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/transport"
)

// withFD calls f with the socket's descriptor, unless that has been closed.
func withFD(c syscall.Conn, f func(fd int)) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

// tcpInfo returns zeros for a socket that has been closed.
func tcpInfo(c syscall.Conn) (info unix.TCPInfo, unread int) {
	withFD(c, func(fd int) {
		if got, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			info = *got
			unread, _ = unix.IoctlGetInt(fd, unix.SIOCINQ) // The call fails only on a listening socket.
		}
	})
	return info, unread
}

func socketStatus(c syscall.Conn) transport.Status {
	info, unread := tcpInfo(c)
	return transport.Status{
		Stats:     transport.Stats{Unread: unread, SendWindow: int(info.Snd_wnd), ReceiveWindow: int(info.Rcv_ssthresh)},
		Unsent:    int(info.Notsent_bytes),
		Idle:      time.Duration(min(info.Last_data_sent, info.Last_data_recv)) * time.Millisecond,
		RoundTrip: time.Duration(info.Rtt) * time.Microsecond,
	}
}

// leastMoved returns counts that the socket's reads and writes have certainly
// reached. The kernel's own include SYN and FIN.
func leastMoved(c syscall.Conn) (read, written int64) {
	info, unread := tcpInfo(c)
	return int64(info.Bytes_received) - int64(unread) - 1, int64(info.Bytes_acked) - 2
}

// OnlyIPv6 reports whether a listener on the IPv6 wildcard turns IPv4 clients away.
func OnlyIPv6(ln *net.TCPListener) (only bool) {
	withFD(ln, func(fd int) {
		on, err := unix.GetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)
		only = err == nil && on != 0
	})
	return only
}

// InOtherNamespace reports whether ln's network namespace is not the calling thread's.
// Linux tells that from release 5.14.
func InOtherNamespace(ln *net.TCPListener) (other bool) {
	here, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(here)
	namespace := func(fd int) uint64 {
		cookie, _ := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE) // After a failure, all namespaces look alike.
		return cookie
	}
	withFD(ln, func(fd int) { other = namespace(fd) != namespace(here) })
	return other
}
