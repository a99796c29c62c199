package fd

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Socket is a TCP socket that somebody else owns, such as a provider.
// The methods are safe to call on [NoSocket].
type Socket int

// NoSocket stands for a socket that does not exist or was not found.
const NoSocket Socket = -1

// CloseBy runs the owner's call that closes s.
func (s Socket) CloseBy(call func()) {
	if s != NoSocket {
		closes.begin(int(s))
		defer closes.end(int(s))
	}
	call()
}

// Acknowledged returns the number of bytes that the peer's kernel has.
func (s Socket) Acknowledged() uint64 {
	if s == NoSocket {
		return 0
	}
	info, err := unix.GetsockoptTCPInfo(int(s), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	return info.Bytes_acked
}

// Deepen has the kernel take a ring's worth of messages for a connected socket whose
// process does not get to run. Raising the low-water mark grows the buffer for good and,
// unlike setting its size, leaves the kernel free to grow it further.
func (s Socket) Deepen() {
	for _, mark := range []int{ringBytes, 1} {
		_ = unix.SetsockoptInt(int(s), unix.SOL_SOCKET, unix.SO_RCVLOWAT, mark) // Without it, the peer spills sooner.
	}
}

// Flushed reports whether the kernel has sent all that it was given. An exit then loses
// nothing, unless the network does so too.
func (s Socket) Flushed() bool {
	unsent, err := unix.IoctlGetInt(int(s), unix.SIOCOUTQNSD)
	return err == nil && unsent == 0
}

// Room returns the free part of the send buffer, less a reserve of an eighth. Linux calls
// a socket writable while a third is free, so there is room whenever it does.
func (s Socket) Room() int {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(s), unix.SOL_SOCKET, unix.SO_MEMINFO, // After a failure there is none.
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return max(int(info[unix.SK_MEMINFO_SNDBUF])/8*7-int(info[unix.SK_MEMINFO_WMEM_QUEUED]), 0)
}

// Silence has the kernel probe the peer from now on, and
// returns how long ago the peer's kernel last answered. That tells a paused
// process, whose kernel does answer, from a dead host.
func (s Socket) Silence() (time.Duration, bool) {
	fd := int(s)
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
