package sim

import (
	"bytes"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A framedSocket carries messages as libfabric's tcp provider does. A send completes once the
// socket has the bytes, and the peer's socket keeps messages for which no receive is posted yet.
type framedSocket struct {
	*endpoint
	waiting  []message // for room in the socket
	unacked  int       // bytes that the socket has taken, and the peer's has not
	acked    uint64
	heardAt  time.Duration
	arrived  [][]byte // that wait for a receive
	unread   int      // the bytes in those
	peerDone bool     // The peer's last message has arrived.
}

func (s *framedSocket) send(m message) bool {
	s.waiting = append(s.waiting, m)
	s.fillSocket()
	return true
}

func (s *framedSocket) fillSocket() {
	for len(s.waiting) > 0 && s.unacked < s.world().SocketBuffer && !s.severed {
		m := s.waiting[0]
		s.waiting = s.waiting[1:]
		data := bytes.Clone(m.Buf)
		if !m.injected {
			s.domain.checkRegistered(m.Post)
			s.domain.complete(ofi.Completion{Op: int32(m.Op)})
		}
		s.unacked += len(data)
		s.out().send(len(data), func() bool { return s.arrive(data) })
	}
}

// arrive runs at the peer's socket.
func (s *framedSocket) arrive(data []byte) bool {
	if !s.peer().carrier.(*framedSocket).take(data) {
		return false
	}
	s.unacked, s.acked, s.heardAt = s.unacked-len(data), s.acked+uint64(len(data)), s.world().Now()
	s.fillSocket()
	return true
}

// take reports false if the socket has no room.
func (s *framedSocket) take(data []byte) bool {
	if s.severed {
		return true
	}
	if s.unread >= s.world().SocketBuffer {
		return false
	}
	s.arrived, s.unread = append(s.arrived, data), s.unread+len(data)
	s.posted()
	return true
}

func (s *framedSocket) posted() {
	for len(s.arrived) > 0 && len(s.receives) > 0 {
		s.receive(s.arrived[0])
		s.arrived, s.unread = s.arrived[1:], s.unread-len(s.arrived[0])
		s.conn.pipes[1-s.side].retry()
	}
	if s.peerDone && len(s.arrived) == 0 {
		s.peerDone = false
		s.report(ofi.Event{Kind: ofi.Disconnected})
	}
}

func (s *framedSocket) peerHungUp() {
	s.peerDone = true
	s.posted()
}

// sever may lose what has not left the socket, or is being sent again. Linux drops that if any data comes for a socket that is closed.
func (s *framedSocket) sever() {
	switch {
	case s.world().rand.IntN(2) == 0:
	case !s.out().up():
		s.out().discard()
	default:
		s.out().discardBeyond(s.world().SocketBuffer - s.peerUnread())
	}
	s.conn.pipes[1-s.side].retry()
}

// Silence stands for the kernel's probes, which any machine that can be reached answers.
func (s *framedSocket) Silence() (time.Duration, bool) {
	if s.out().up() {
		s.heardAt = s.world().Now()
	}
	return s.world().Now() - s.heardAt, true
}

func (s *framedSocket) Acknowledged() uint64 { return s.acked }

// Flushed reports whether all is on its way, and the peer's socket has room for it.
func (s *framedSocket) Flushed() bool {
	return len(s.waiting) == 0 && (s.unacked == 0 || s.unacked+s.peerUnread() <= s.world().SocketBuffer)
}

func (s *framedSocket) peerUnread() int {
	if s.peer() == nil {
		return 0
	}
	return s.peer().carrier.(*framedSocket).unread
}
