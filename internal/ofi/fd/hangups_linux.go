package fd

import (
	"time"

	"golang.org/x/sys/unix"
)

// Hangups keeps the tcp provider from dropping what a peer sent before it exited.
//
// The kernel keeps those bytes after a reset. But the provider gives a socket up
// as soon as a send fails and, from release 1.18, as soon as it has an error.
// So Hangups tells which sockets not to send on, and clears their errors.
// The provider then reads on to the end of the stream.
//
// Its calls need serializing. Check and Close do nothing on a nil *Hangups.
type Hangups struct {
	epoll     int
	checkedAt time.Time
	hungUp    map[Socket]bool
	events    [16]unix.EpollEvent
}

// NewHangups returns an empty set.
func NewHangups() (*Hangups, error) {
	epoll, err := newEpollFD()
	if err != nil {
		return nil, err
	}
	return &Hangups{epoll: epoll, hungUp: make(map[Socket]bool)}, nil
}

// Add watches a connected socket.
func (h *Hangups) Add(s Socket) {
	event := unix.EpollEvent{Events: unix.EPOLLRDHUP | unix.EPOLLET, Fd: int32(s)}
	_ = unix.EpollCtl(h.epoll, unix.EPOLL_CTL_ADD, int(s), &event) // The socket works unwatched too.
	h.checkedAt = time.Time{}
}

// Remove undoes Add, before the socket closes.
func (h *Hangups) Remove(s Socket) {
	_ = unix.EpollCtl(h.epoll, unix.EPOLL_CTL_DEL, int(s), nil) // It fails only if Add did.
	delete(h.hungUp, s)
}

// Has reports whether the socket's peer has hung up.
func (h *Hangups) Has(s Socket) bool {
	h.Check()
	return h.hungUp[s]
}

// Check comes before each call in which the provider looks at its sockets.
func (h *Hangups) Check() {
	if h == nil || time.Since(h.checkedAt) < hangupsEvery {
		return
	}
	h.checkedAt = time.Now()
	for n := len(h.events); n == len(h.events); {
		n, _ = unix.EpollWait(h.epoll, h.events[:], 0) // It does not wait, so nothing interrupts it.
		for _, e := range h.events[:max(n, 0)] {
			h.hungUp[Socket(e.Fd)] = true
			_, _ = unix.GetsockoptInt(int(e.Fd), unix.SOL_SOCKET, unix.SO_ERROR) // Reading it clears it.
		}
	}
}

// Close frees the set, and none of its sockets.
func (h *Hangups) Close() {
	if h != nil {
		_ = unix.Close(h.epoll)
	}
}
