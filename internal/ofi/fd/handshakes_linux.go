package fd

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Handshakes looks after the sockets that a tcp listener has accepted but not yet
// reported. The provider leaves them blocking and inheritable, never expires
// them, and leaks them when the listener closes. No call returns them, but
// they are in the provider's epoll set, whose members /proc lists.
//
// Only the listener's goroutine calls into that provider, so a descriptor
// stays valid from one survey to its next call.
type Handshakes struct {
	sets     []*epollSet          // the provider's
	fixtures map[member]bool      // the provider's own descriptors in them
	waiting  map[member]time.Time // since when
	left     []int                // gone from the sets, and perhaps about to be reported
}

// NewHandshakes takes note of what belongs to the provider itself. It must run
// before the first client is accepted. Without /proc it finds no socket to look after.
func NewHandshakes(epollFD int) *Handshakes {
	h := &Handshakes{fixtures: map[member]bool{}, waiting: map[member]time.Time{}}
	for queue := []int{epollFD}; len(queue) > 0; queue = queue[1:] {
		set, err := openEpollSet(queue[0])
		if err != nil {
			continue
		}
		members := set.members()
		if len(members) == 0 {
			set.close()
			continue
		}
		h.sets = append(h.sets, set)
		for _, m := range members {
			h.fixtures[m] = true
			queue = append(queue, m.fd)
		}
	}
	return h
}

// Survey follows each call into the provider, and reports whether a socket
// has come or gone. The provider reads from a socket in a later call than
// the one that accepts it, so it never finds one blocking.
func (h *Handshakes) Survey() (changed bool) {
	before := h.waiting
	h.waiting = make(map[member]time.Time, len(before)+1)
	for _, set := range h.sets {
		for _, m := range set.members() {
			if h.fixtures[m] {
				continue
			}
			since, known := before[m]
			if !known {
				since, changed = time.Now(), true
				unix.CloseOnExec(m.fd)
				_ = unix.SetNonblock(m.fd, true) // The receive timeout stands behind this.
			}
			h.waiting[m] = since
		}
	}
	for m := range before {
		if _, ok := h.waiting[m]; !ok {
			h.left, changed = append(h.left, m.fd), true
		}
	}
	return changed
}

// Find returns the socket of a client that the provider has reported, or [NoSocket].
// Depending on the release, it has left the epoll set by then or not.
func (h *Handshakes) Find(port uint16, client netip.AddrPort) Socket {
	is := func(fd int) bool {
		peer, _ := unix.Getpeername(fd)
		if addrOf(peer) != netip.AddrPortFrom(client.Addr().WithZone(""), client.Port()) || isClaimed(fd) {
			return false
		}
		local, _ := unix.Getsockname(fd)
		return addrOf(local).Port() == port
	}
	if i := slices.IndexFunc(h.left, is); i >= 0 {
		return Socket(h.left[i])
	}
	for m := range h.waiting {
		if is(m.fd) {
			return Socket(m.fd)
		}
	}
	if len(h.sets) == 0 {
		for fd := range allInheritable() {
			if is(fd) {
				unix.CloseOnExec(fd)
				return Socket(fd)
			}
		}
	}
	return NoSocket
}

// Settle forgets the sockets that have left. The provider must have nothing
// more to report.
func (h *Handshakes) Settle() { h.left = h.left[:0] }

func addrOf(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

// Evict shuts down the sockets that have waited for patience, which makes the
// provider close them. It returns when the next is due, or the zero time.
func (h *Handshakes) Evict(patience time.Duration) (next time.Time) {
	for m, since := range h.waiting {
		due := since.Add(patience)
		if !time.Now().Before(due) {
			_ = unix.Shutdown(m.fd, unix.SHUT_RDWR) // It fails only if the client has gone.
		} else if next.IsZero() || due.Before(next) {
			next = due
		}
	}
	return next
}

// Len returns the number of sockets that are in handshake.
func (h *Handshakes) Len() int { return len(h.waiting) }

// Close frees what h has opened, and none of the sockets.
func (h *Handshakes) Close() {
	for _, set := range h.sets {
		set.close()
	}
}
