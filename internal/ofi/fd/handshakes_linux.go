package fd

import (
	"container/list"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Handshakes looks after the sockets that a tcp listener has accepted but not yet
// reported. The provider leaves them blocking and inheritable, never expires
// them, and leaks them when the listener closes. No call returns them, but
// they are in the provider's epoll set, whose members /proc lists.
//
// That list can only be read whole, and is read after every call. To keep it
// short, a silent socket is parked in a set of ours until it is readable.
//
// Only the listener's goroutine calls into that provider, so a descriptor
// stays valid from one survey to its next call.
type Handshakes struct {
	sets     []*epollSet     // the provider's
	fixtures map[member]bool // the provider's own descriptors in them
	parking  int             // our epoll set
	limit    int
	watcher  Watcher

	active map[member]*handshake // in the provider's sets
	parked map[int]*handshake    // in ours, by descriptor
	left   []*handshake          // open, in no set, and probably about to be reported

	// These have the sockets of both kinds that have not been shut down, oldest first. The limit
	// spares named ones, since an endpoint whose control socket is ended does without for life.
	strangers, named list.List
}

// A handshake is one accepted socket.
type handshake struct {
	member
	set    *epollSet // the provider's set that it belongs in
	file   fileID
	client netip.AddrPort
	since  time.Time
	queue  *list.List    // named if it has had a hold, and otherwise strangers
	place  *list.Element // in queue
	hold   Hold          // It is nil unless the socket is parked until its first bytes show whose it is.
}

// NewHandshakes takes note of what belongs to the provider itself. It must run
// before the first client is accepted. Without /proc it finds no socket to look after.
// Parked sockets wake s. Beyond limit, each new stranger evicts the oldest.
func NewHandshakes(epollFD int, s *WaitSet, limit int) (*Handshakes, error) {
	parking, err := newEpollFD()
	if err != nil {
		return nil, err
	}
	if err := s.Watch(parking); err != nil {
		_ = unix.Close(parking)
		return nil, err
	}
	h := &Handshakes{
		fixtures: map[member]bool{}, parking: parking, limit: limit,
		active: map[member]*handshake{}, parked: map[int]*handshake{},
	}
	var members []member
	if h.sets, members, err = openEpollTree(epollFD); err != nil {
		h.Close()
		return nil, err
	}
	for _, m := range members {
		h.fixtures[m] = true
	}
	return h, nil
}

// Watch sets the watcher, and reports whether that will hear of any client.
func (h *Handshakes) Watch(w Watcher) bool {
	h.watcher = w
	return len(h.sets) > 0
}

// HandshakeLimit returns how many sockets a listener should hold in handshake:
// enough for a burst of dials, but few enough to leave the process descriptors.
func HandshakeLimit(backlog int) int {
	return max(1, min(max(backlog, minHandshakes), descriptorLimit()/handshakeShare))
}

// Survey follows each call into the provider, and reports whether a socket
// has come, gone or become readable. The provider reads from a socket in a later
// call than the one that accepts it, so it never finds one blocking.
func (h *Handshakes) Survey() (changed bool) {
	gone := h.active
	h.active = make(map[member]*handshake, len(gone)+1)
	for _, set := range h.sets {
		for _, m := range set.members() {
			if s, known := gone[m]; known {
				delete(gone, m)
				h.park(s)
			} else if !h.fixtures[m] {
				h.admit(set, m)
				changed = true
			}
		}
	}
	for _, s := range gone {
		s.queue.Remove(s.place)
		if s.isOpen() {
			h.left = append(h.left, s)
		} else {
			h.noteStranger(s)
		}
	}
	for h.strangers.Len() > h.limit {
		oldest(&h.strangers).evict()
	}
	resumed := h.resume()
	return changed || resumed || len(gone) > 0
}

func (h *Handshakes) noteStranger(s *handshake) {
	if h.watcher.OnStranger != nil && s.queue == &h.strangers {
		h.watcher.OnStranger(s.client)
	}
}

func (h *Handshakes) admit(set *epollSet, m member) {
	unix.CloseOnExec(m.fd)
	_ = unix.SetNonblock(m.fd, true) // The receive timeout stands behind this.
	peer, _ := unix.Getpeername(m.fd)
	s := &handshake{member: m, set: set, file: identify(m.fd), client: addrOf(peer), since: time.Now()}
	if h.watcher.Hold != nil {
		local, _ := unix.Getsockname(m.fd)
		s.hold = h.watcher.Hold(s.client, addrOf(local))
	}
	if s.hold != nil {
		s.queue = &h.named
		h.park(s)
	} else {
		s.queue, h.active[s.member] = &h.strangers, s
	}
	s.place = s.queue.PushBack(s)
}

// endHold takes a client that is no longer the provider's, or nil.
func (s *handshake) endHold(taken net.Conn) {
	if s.hold != nil {
		s.hold.End(taken)
		s.hold = nil
	}
}

// isWanted reports whether s has a hold, and begins with bytes that are not for the provider.
func (s *handshake) isWanted() bool {
	if s.hold == nil {
		return false
	}
	var first [FirstBytes]byte
	n, _, err := unix.Recvfrom(s.fd, first[:], unix.MSG_PEEK)
	return err == nil && s.hold.Wants(first[:n])
}

// divert gives a parked socket to its hold. The provider gets one that has ended in its place, and closes
// that as it would any other. It fails only for want of descriptors, and then changes nothing.
func (h *Handshakes) divert(s *handshake) error {
	fd, err := unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "control socket")
	c, err := net.FileConn(file)
	if _ = file.Close(); err != nil { // It has nothing to flush.
		return err
	}
	ended, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		_ = c.Close() // The provider's descriptor keeps the socket open.
		return err
	}
	defer unix.Close(ended)
	h.unwatch(s)                               // An epoll set has the file, and not the number.
	_ = unix.Dup3(ended, s.fd, unix.O_CLOEXEC) // It cannot fail while both are open.
	s.file = identify(s.fd)
	s.inode = s.file.inode
	s.endHold(c)
	return nil
}

func (h *Handshakes) watch(s *handshake) error {
	return unix.EpollCtl(h.parking, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(s.fd)})
}

func (h *Handshakes) unwatch(s *handshake) {
	_ = unix.EpollCtl(h.parking, unix.EPOLL_CTL_DEL, s.fd, nil) // Removing a member cannot fail.
}

// park takes s out of the provider's set. If the kernel refuses, it stays there.
func (h *Handshakes) park(s *handshake) {
	if h.watch(s) != nil {
		s.endHold(nil)
		h.active[s.member] = s
		return
	}
	s.set.remove(s.member)
	h.parked[s.fd] = s
}

// resume gives the provider back some of the parked sockets that are readable.
func (h *Handshakes) resume() (resumed bool) {
	if len(h.parked) == 0 {
		return false
	}
	var ready [resumeBatch]unix.EpollEvent
	n, _ := unix.EpollWait(h.parking, ready[:], 0) // What it misses stays readable.
	for _, e := range ready[:max(n, 0)] {
		s := h.parked[int(e.Fd)]
		if s.isWanted() && h.divert(s) != nil {
			continue
		}
		if s.set.restore(s.member) != nil {
			_ = h.watch(s) // One that has been diverted is in no set, and any other is in ours already.
			continue
		}
		s.endHold(nil)
		h.unwatch(s)
		delete(h.parked, s.fd)
		h.active[s.member], resumed = s, true
	}
	return resumed
}

// isOpen reports false once the provider has closed s.
func (s *handshake) isOpen() bool { return s.file != fileID{} && identify(s.fd) == s.file }

// Find returns the socket of a client that the provider has reported, or [NoSocket].
// The caller takes it over.
func (h *Handshakes) Find(port uint16, client netip.AddrPort) Socket {
	client = netip.AddrPortFrom(client.Addr().WithZone(""), client.Port())
	if len(h.sets) == 0 {
		return searchAccepted(port, client)
	}
	i := slices.IndexFunc(h.left, func(s *handshake) bool { return s.client == client && s.isOpen() })
	if i < 0 {
		h.left = nil // It may be any of them, so Settle must close none.
		return NoSocket
	}
	s := h.left[i]
	h.left = slices.Delete(h.left, i, i+1)
	return Socket(s.fd)
}

// searchAccepted is Find without /proc.
func searchAccepted(port uint16, client netip.AddrPort) Socket {
	for fd := range allInheritable() {
		peer, _ := unix.Getpeername(fd)
		local, _ := unix.Getsockname(fd)
		if addrOf(peer) == client && addrOf(local).Port() == port {
			unix.CloseOnExec(fd)
			return Socket(fd)
		}
	}
	return NoSocket
}

// Settle closes the sockets that have left and were never reported. Since release
// 1.18 the provider forgets a client that sends a header without its data.
// The provider must have nothing more to report.
func (h *Handshakes) Settle() {
	for _, s := range h.left {
		if s.isOpen() {
			_ = unix.Close(s.fd)
			h.noteStranger(s)
		}
	}
	h.left = nil
}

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
	for _, queue := range []*list.List{&h.strangers, &h.named} {
		for s := oldest(queue); s != nil; s = oldest(queue) {
			if due := s.since.Add(patience); time.Now().Before(due) {
				if next.IsZero() || due.Before(next) {
					next = due
				}
				break
			}
			s.evict()
		}
	}
	return next
}

// oldest returns nil if the queue is empty.
func oldest(queue *list.List) *handshake {
	if queue.Len() == 0 {
		return nil
	}
	return queue.Front().Value.(*handshake)
}

func (s *handshake) evict() {
	s.queue.Remove(s.place)
	s.endHold(nil)
	_ = unix.Shutdown(s.fd, unix.SHUT_RDWR) // It fails only if the client has gone.
}

// Len returns the number of sockets that are in handshake.
func (h *Handshakes) Len() int { return len(h.active) + len(h.parked) }

// Close frees what h has opened, and none of the sockets.
func (h *Handshakes) Close() {
	_ = unix.Close(h.parking)
	for _, set := range h.sets {
		set.close()
	}
}
