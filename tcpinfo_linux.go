package fabricnet

import (
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// control calls f with the socket's descriptor, unless that has been closed.
func control(c syscall.Conn, f func(fd int)) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

// tcpInfo returns zeros for a socket that has been closed.
func tcpInfo(c *net.TCPConn) (info unix.TCPInfo, unread int) {
	control(c, func(fd int) {
		if got, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			info = *got
			unread, _ = unix.IoctlGetInt(fd, unix.SIOCINQ) // It fails only on a listening socket.
		}
	})
	return info, unread
}

func readSocketStatus(c *net.TCPConn, to *ConnStatus) {
	info, unread := tcpInfo(c)
	to.Stats.Unread, to.Unsent = unread, int(info.Notsent_bytes)
	to.Stats.SendWindow, to.Stats.ReceiveWindow = int(info.Snd_wnd), int(info.Rcv_ssthresh)
	to.Idle = time.Duration(min(info.Last_data_sent, info.Last_data_recv)) * time.Millisecond
	to.RoundTrip = time.Duration(info.Rtt) * time.Microsecond
}

// leastMoved returns counts that the socket's reads and writes have certainly
// reached. The kernel's own include SYN and FIN.
func leastMoved(c *net.TCPConn) (read, written int64) {
	info, unread := tcpInfo(c)
	return int64(info.Bytes_received) - int64(unread) - 1, int64(info.Bytes_acked) - 2
}

// onlyIPv6 reports whether a listener on the IPv6 wildcard turns IPv4 clients away.
func onlyIPv6(ln *net.TCPListener) (only bool) {
	control(ln, func(fd int) {
		on, err := unix.GetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)
		only = err == nil && on != 0
	})
	return only
}
