package sim

import (
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep/shm"
)

// A unixListener has a backlog without limit. The world's lock guards it.
type unixListener struct {
	process *Process
	name    string
	key     uint64
	backlog []*unixSocket
	changed cond
	closed  bool
}

func (s sharedMemory) Listen(name string) (shm.Listener, error) {
	p, w := s.p, s.p.world
	p.Sleep(0, 0)
	defer w.lock()()
	l := &unixListener{process: p, name: name}
	if p.dead || !w.bind(l, port{name: name}) {
		return nil, os.NewSyscallError("bind", syscall.EADDRINUSE)
	}
	l.key = p.track(l)
	return l, nil
}

func (l *unixListener) String() string { return fmt.Sprint("a socket that listens on ", l.name) }

func (l *unixListener) Accept() (shm.Socket, error) {
	l.process.Sleep(l.key, 0)
	defer l.process.world.lock()()
	for len(l.backlog) == 0 && !l.closed {
		l.changed.wait(l.process, l.key, never)
	}
	if l.closed {
		return nil, net.ErrClosed
	}
	s := l.backlog[0]
	l.backlog = l.backlog[1:]
	return s, nil
}

func (l *unixListener) sever() {
	l.process.world.unbind(l)
	for _, s := range l.backlog {
		s.close()
	}
	l.backlog = nil
}

func (l *unixListener) Close() error {
	l.process.Sleep(l.key, 0)
	defer l.process.world.lock()()
	l.closed = true
	l.sever()
	l.changed.broadcast(l.process.world)
	l.process.untrack(l)
	return nil
}

// A unixSocket wakes its sleeper only for what is new, as Go's poller does. The world's lock guards it.
type unixSocket struct {
	process *Process
	key     uint64
	peer    *unixSocket

	inbox  []unixMessage
	bells  int // bytes from Ring that have not been read
	edge   bool
	hungUp bool // by either end
	closed bool

	deadline time.Duration
	changed  cond
}

type unixMessage struct {
	data []byte
	file pages
}

// bellRoom is how many bytes from Ring a socket holds. Linux has room for about 270.
const bellRoom = 64

func (s sharedMemory) Dial(_, name string) (shm.Socket, error) {
	p, w := s.p, s.p.world
	p.Sleep(0, 0)
	defer w.lock()()
	l, ok := w.ports[port{name: name}].(*unixListener)
	switch {
	case p.lacks(Descriptors):
		return nil, os.NewSyscallError("socket", syscall.EMFILE)
	case !ok || p.dead:
		return nil, os.NewSyscallError("connect", syscall.ECONNREFUSED)
	}
	near, far := newUnixSocket(p), newUnixSocket(l.process)
	near.peer, far.peer = far, near
	l.backlog = append(l.backlog, far)
	l.changed.broadcast(w)
	return near, nil
}

func newUnixSocket(p *Process) *unixSocket {
	s := &unixSocket{process: p, deadline: never}
	s.key = p.track(s)
	return s
}

func (*unixSocket) String() string { return "a Unix socket" }
func (*unixSocket) SameUser() bool { return true }

func (s *unixSocket) wake() {
	s.edge = true
	s.changed.broadcast(s.process.world)
}

func (s *unixSocket) Send(data []byte, f shm.File) error {
	s.process.Sleep(s.key, 0)
	defer s.process.world.lock()()
	if s.hungUp {
		return os.NewSyscallError("sendmsg", syscall.EPIPE)
	}
	m := unixMessage{data: slices.Clone(data)}
	if f != nil {
		m.file = f.(*memfd).pages
	}
	s.peer.inbox = append(s.peer.inbox, m)
	s.peer.wake()
	return nil
}

func (s *unixSocket) Receive(b []byte) (n int, f shm.File, err error) {
	s.process.Sleep(s.key, 0)
	defer s.process.world.lock()()
	switch {
	case !s.await(func() bool { return len(s.inbox) > 0 || s.hungUp }):
		return 0, nil, os.ErrDeadlineExceeded
	case len(s.inbox) == 0:
		return 0, nil, nil
	case s.inbox[0].file != nil && s.process.lacks(Descriptors):
		return 0, nil, os.NewSyscallError("recvmsg", syscall.EMFILE)
	}
	m := s.inbox[0]
	s.inbox = s.inbox[1:]
	if m.file != nil {
		f = newMemfd(s.process, m.file)
	}
	return copy(b, m.data), f, nil
}

// await reports false if the deadline comes first. It needs the lock.
func (s *unixSocket) await(ready func() bool) bool {
	for s.process.world.Now() < s.deadline {
		if ready() {
			return true
		}
		s.changed.wait(s.process, s.key, s.deadline)
	}
	return false
}

// use locks the world for a call that must not follow Close, since the descriptor may be another's by then.
func (s *unixSocket) use() (leave func()) {
	leave = s.process.world.lock()
	if s.closed {
		s.process.world.faultf("%v has used a Unix socket that it had closed", s.process)
	}
	return leave
}

func (s *unixSocket) Ring() {
	defer s.use()()
	if !s.hungUp && s.peer.bells < bellRoom {
		s.peer.bells++
		s.peer.wake()
	}
}

func (s *unixSocket) Discard() {
	defer s.use()()
	s.bells = 0
}

func (s *unixSocket) HungUp() bool {
	defer s.use()()
	return s.hungUp
}

func (s *unixSocket) HangUp() {
	defer s.use()()
	s.sever()
}

func (s *unixSocket) sever() {
	for _, end := range []*unixSocket{s, s.peer} {
		end.hungUp = true
		end.wake()
	}
}

func (s *unixSocket) Sleep(step func() bool) {
	for !step() && s.awaitEdge() {
	}
}

func (s *unixSocket) awaitEdge() bool {
	defer s.use()()
	woken := s.await(func() bool { return s.edge })
	s.edge = false
	return woken
}

func (s *unixSocket) SetDeadline(t time.Time) {
	defer s.process.world.lock()()
	s.deadline = s.process.world.at(t)
	s.changed.broadcast(s.process.world)
}

func (s *unixSocket) Close() error {
	defer s.process.world.lock()()
	s.close()
	return nil
}

func (s *unixSocket) close() {
	s.sever()
	s.closed = true
	s.process.untrack(s)
}
