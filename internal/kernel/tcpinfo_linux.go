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

// steeringOf says what has been done to a socket that decides where its packets go, or returns "". A fabric would ignore that.
func steeringOf(c syscall.RawConn, unbound bool) (what string) {
	_ = c.Control(func(fd uintptr) { // A socket that has been closed steers nothing, nor does an option that cannot be read.
		set := func(level, option int) bool {
			value, _ := unix.GetsockoptInt(int(fd), level, option)
			return value != 0
		}
		device, _ := unix.GetsockoptString(int(fd), unix.SOL_SOCKET, unix.SO_BINDTODEVICE)
		name, _ := unix.Getsockname(int(fd))
		switch {
		case device != "":
			what = "bound the socket to an interface"
		case set(unix.SOL_SOCKET, unix.SO_MARK):
			what = "marked the socket"
		case set(unix.SOL_IP, unix.IP_TRANSPARENT), set(unix.SOL_IPV6, unix.IPV6_TRANSPARENT):
			what = "made the socket transparent"
		case unbound && hasName(name):
			what = "bound the socket to an address"
		}
	})
	return what
}

func hasName(name unix.Sockaddr) bool {
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		return name.Port != 0 || name.Addr != [4]byte{}
	case *unix.SockaddrInet6:
		return name.Port != 0 || name.Addr != [16]byte{}
	}
	return false
}
