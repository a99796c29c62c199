//go:build linux && cgo && !nofabric

package ofi

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A lobby looks after the sockets that a tcp listener has accepted but not yet
// reported. The provider leaves them blocking and inheritable, never expires
// them, and leaks them when the listener closes. No call returns them, but
// they are in the provider's epoll set, whose members /proc lists.
//
// Only the listener's goroutine calls into that provider, so a descriptor
// stays valid from one survey to its next call.
type lobby struct {
	sets     []*epollSet // the provider's
	fixtures map[member]bool
	waiting  map[member]time.Time // since when
	left     []int                // gone from the sets, and perhaps about to be reported
}

// newLobby takes note of what belongs to the provider itself. It must run
// before the first client is accepted. Without /proc the lobby stays empty.
func newLobby(epollFD int) *lobby {
	l := &lobby{fixtures: map[member]bool{}, waiting: map[member]time.Time{}}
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
		l.sets = append(l.sets, set)
		for _, m := range members {
			l.fixtures[m] = true
			queue = append(queue, m.fd)
		}
	}
	return l
}

// survey follows each call into the provider, and reports whether a socket
// has come or gone. The provider reads from a socket in a later call than
// the one that accepts it, so it never finds one blocking.
func (l *lobby) survey() (changed bool) {
	before := l.waiting
	l.waiting = make(map[member]time.Time, len(before)+1)
	for _, set := range l.sets {
		for _, m := range set.members() {
			if l.fixtures[m] {
				continue
			}
			since, known := before[m]
			if !known {
				since, changed = time.Now(), true
				unix.CloseOnExec(m.fd)
				_ = unix.SetNonblock(m.fd, true) // The receive timeout stands behind this.
			}
			l.waiting[m] = since
		}
	}
	for m := range before {
		if _, ok := l.waiting[m]; !ok {
			l.left, changed = append(l.left, m.fd), true
		}
	}
	return changed
}

// find returns the socket of a client that the provider has reported, or -1.
// Depending on the release, it has left the epoll set by then or not.
func (l *lobby) find(port uint16, client netip.AddrPort) int {
	is := func(fd int) bool {
		peer, _ := unix.Getpeername(fd)
		if addrOf(peer) != netip.AddrPortFrom(client.Addr().WithZone(""), client.Port()) || isClaimed(fd) {
			return false
		}
		local, _ := unix.Getsockname(fd)
		return addrOf(local).Port() == port
	}
	if i := slices.IndexFunc(l.left, is); i >= 0 {
		return l.left[i]
	}
	for m := range l.waiting {
		if is(m.fd) {
			return m.fd
		}
	}
	if len(l.sets) == 0 {
		for fd := range allInheritable() {
			if is(fd) {
				unix.CloseOnExec(fd)
				return fd
			}
		}
	}
	return -1
}

// settle is called when the provider has nothing left to report.
func (l *lobby) settle() { l.left = l.left[:0] }

func addrOf(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

// evict shuts down the sockets that have waited for patience, which makes the
// provider close them. It returns when the next is due, or the zero time.
func (l *lobby) evict(patience time.Duration) (next time.Time) {
	for m, since := range l.waiting {
		due := since.Add(patience)
		if !time.Now().Before(due) {
			_ = unix.Shutdown(m.fd, unix.SHUT_RDWR) // It fails only if the client has gone.
		} else if next.IsZero() || due.Before(next) {
			next = due
		}
	}
	return next
}

func (l *lobby) close() {
	for _, set := range l.sets {
		set.close()
	}
}
