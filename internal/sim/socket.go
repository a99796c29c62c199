package sim

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// A socket is one end of a TCP connection, as Linux has it. It has no keepalive, since
// every cut is mended. The world's lock guards it.
type socket struct {
	process       *Process
	key           uint64
	local, remote netip.AddrPort
	out           *pipe
	peer          *socket

	inbox   []byte
	heardAt time.Duration
	unacked int // bytes that have been written, and are not in the peer's inbox

	readBy, writeBy time.Duration
	changed         cond

	lingerZero          bool
	readShut, writeShut bool
	peerFinished        bool
	reset               bool
	orphaned            bool // No process reads it any more.
	closed              bool
}

func newSocket(p *Process, local, remote netip.AddrPort, out *pipe) *socket {
	s := &socket{process: p, local: local, remote: remote, out: out, readBy: never, writeBy: never}
	s.key = p.track(s)
	if p.dead {
		s.sever()
	}
	return s
}

// pair returns the peer.
func (s *socket) pair(peer *socket) *socket {
	s.peer, peer.peer = peer, s
	return peer
}

func (s *socket) String() string       { return fmt.Sprint("a socket to ", s.remote) }
func (s *socket) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(s.local) }
func (s *socket) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.remote) }

// call makes a system call, of which f is the kernel's part. Whatever that changes may concern other callers.
func (s *socket) call(f func() error) error {
	s.process.Sleep(s.key, 0)
	defer s.process.world.lock()()
	if s.closed {
		return net.ErrClosed
	}
	defer s.changed.broadcast(s.process.world)
	return f()
}

// await waits until ready reports true. It needs the lock.
func (s *socket) await(deadline *time.Duration, ready func() bool) error {
	for {
		switch {
		case s.closed:
			return net.ErrClosed
		case s.process.world.Now() >= *deadline:
			return os.ErrDeadlineExceeded
		case ready():
			return nil
		}
		s.changed.wait(s.process, s.key, *deadline)
	}
}

func (s *socket) Read(p []byte) (int, error) { return s.read(p, true) }

func (s *socket) read(p []byte, consume bool) (n int, err error) {
	err = s.call(func() error {
		switch err := s.await(&s.readBy, func() bool { return len(s.inbox) > 0 || s.peerFinished || s.readShut || s.reset }); {
		case err != nil:
			return err
		case len(s.inbox) > 0:
			if n = copy(p, s.inbox); consume {
				s.inbox = s.inbox[n:]
				s.peer.out.retry()
			}
			return nil
		case s.peerFinished || s.readShut:
			return io.EOF
		}
		return os.NewSyscallError("read", syscall.ECONNRESET)
	})
	return n, err
}

func (s *socket) Write(p []byte) (n int, err error) {
	size := s.process.world.SocketBuffer
	err = s.call(func() error {
		for n < len(p) {
			if err := s.await(&s.writeBy, func() bool { return s.unacked < size || s.writeShut || s.reset }); err != nil {
				return err
			}
			if s.writeShut || s.reset {
				return os.NewSyscallError("write", syscall.EPIPE)
			}
			n += s.send(p[n:])
		}
		return nil
	})
	return n, err
}

// send takes as much of p as the buffer has room for.
func (s *socket) send(p []byte) int {
	segment := bytes.Clone(p[:min(len(p), s.process.world.SocketBuffer-s.unacked)])
	if s.unacked += len(segment); len(segment) > 0 {
		s.out.send(len(segment), func() bool { return s.arrive(segment) })
	}
	return len(segment)
}

// arrive takes a segment that s has sent to its peer.
func (s *socket) arrive(segment []byte) bool {
	w, peer := s.process.world, s.peer
	switch {
	case peer.orphaned:
		peer.abort()
		return true
	case len(peer.inbox) >= w.SocketBuffer:
		return false
	}
	peer.inbox, s.unacked = append(peer.inbox, segment...), s.unacked-len(segment)
	peer.changed.broadcast(w)
	s.changed.broadcast(w)
	return true
}

// tell sends the peer a segment without data.
func (s *socket) tell(change func(peer *socket)) {
	s.out.signal(func() {
		if s.peer != nil {
			change(s.peer)
			s.peer.changed.broadcast(s.process.world)
		}
	})
}

// abort drops what is unsent, and resets the connection.
func (s *socket) abort() {
	if !s.reset {
		s.reset = true
		s.out.discard()
		s.tell(func(peer *socket) {
			peer.reset = true
			peer.out.discard()
		})
	}
}

func (s *socket) shutWrite() {
	if !s.writeShut && !s.reset {
		s.writeShut = true
		s.tell(func(peer *socket) { peer.peerFinished = true })
	}
}

// sever is the kernel's part in a close. What has been written still goes out, unless data is unread.
func (s *socket) sever() {
	if s.orphaned {
		return
	}
	if s.orphaned = true; len(s.inbox) > 0 || s.lingerZero {
		s.abort()
	}
	s.shutWrite()
	s.readShut = true
	s.changed.broadcast(s.process.world)
	if s.peer != nil {
		s.peer.out.retry()
	}
}

func (s *socket) close() {
	s.sever()
	s.closed = true
	s.process.untrack(s)
}

func (s *socket) set(change func()) error {
	return s.call(func() error {
		change()
		return nil
	})
}

func (s *socket) Close() error            { return s.set(s.close) }
func (s *socket) CloseWrite() error       { return s.set(s.shutWrite) }
func (s *socket) CloseRead() error        { return s.set(func() { s.readShut = true }) }
func (s *socket) SetLinger(sec int) error { return s.set(func() { s.lingerZero = sec == 0 }) }

func (s *socket) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *socket) SetReadDeadline(t time.Time) error {
	return s.set(func() { s.readBy = s.process.world.at(t) })
}

func (s *socket) SetWriteDeadline(t time.Time) error {
	return s.set(func() { s.writeBy = s.process.world.at(t) })
}

func (*socket) SetNoDelay(bool) error                        { return nil }
func (*socket) SetKeepAlive(bool) error                      { return nil }
func (*socket) SetKeepAlivePeriod(time.Duration) error       { return nil }
func (*socket) SetKeepAliveConfig(net.KeepAliveConfig) error { return nil }
func (*socket) SetReadBuffer(int) error                      { return nil }
func (*socket) SetWriteBuffer(int) error                     { return nil }

func (s *socket) ReadFrom(r io.Reader) (int64, error) { return io.Copy(struct{ io.Writer }{s}, r) }

func (s *socket) SyscallConn() (syscall.RawConn, error) { return rawSocket{s}, nil }

// A rawSocket has no descriptor. It serves to ask whether a deadline has passed.
type rawSocket struct{ s *socket }

func (rawSocket) Control(func(uintptr)) error { return errors.ErrUnsupported }

func (r rawSocket) Read(func(uintptr) bool) error  { return r.check(&r.s.readBy) }
func (r rawSocket) Write(func(uintptr) bool) error { return r.check(&r.s.writeBy) }

func (r rawSocket) check(deadline *time.Duration) error {
	return r.s.call(func() error { return r.s.await(deadline, func() bool { return true }) })
}
