package ofi

import (
	"time"

	"golang.org/x/sys/unix"
)

// SocketSilence has the kernel probe the peer of a TCP socket from now on, and
// returns how long ago the peer's kernel last answered. That tells a paused
// process, whose kernel does answer, from a dead host.
func SocketSilence(fd int) (time.Duration, bool) {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0, false
	}
	// Setting the idle time sends a probe at once if it has passed. The next
	// comes much later, so that giving up is never the kernel's decision.
	for _, o := range [][3]int{
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
		{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 127},
		{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 3600},
		{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 1},
	} {
		_ = unix.SetsockoptInt(fd, o[0], o[1], o[2]) // Without probes, silence only grows.
	}
	// Against a full receive buffer the kernel sends probes of its own, ever
	// more rarely. The peer is there if the last of them was answered.
	if info.Notsent_bytes > 0 && info.Unacked == 0 && info.Snd_wnd == 0 && info.Probes == 0 {
		return 0, true
	}
	return time.Duration(info.Last_ack_recv) * time.Millisecond, true
}
