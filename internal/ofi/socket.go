//go:build linux && cgo && !nofabric

package ofi

import (
	"time"

	"golang.org/x/sys/unix"
)

// A socket is the descriptor under a tcp endpoint, or -1. The provider owns it.
type socket int

func claimSocket(fd int) socket {
	if fd >= 0 {
		setClaimed(fd, true)
	}
	return socket(fd)
}

// release comes before the provider closes the descriptor.
func (s socket) release() {
	if s >= 0 {
		setClaimed(int(s), false)
	}
}

func (s socket) acknowledged() uint64 {
	if s >= 0 {
		if info, err := unix.GetsockoptTCPInfo(int(s), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			return info.Bytes_acked
		}
	}
	return 0
}

func (s socket) silence() (time.Duration, bool) {
	if s < 0 {
		return 0, false
	}
	return SocketSilence(int(s))
}
