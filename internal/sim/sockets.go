package sim

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/kernel"
)

// sockets is a process's [kernel.Sockets].
type sockets struct{ p *Process }

// connectTimeout is how long Linux tries to connect.
const connectTimeout = 127 * time.Second

func (n sockets) Dial(ctx context.Context, _ *net.Dialer, remote netip.AddrPort) (kernel.Socket, error) {
	p, w := n.p, n.p.world
	p.Sleep(0, 0)
	defer w.lock()()
	pipes := w.newPipes(p.Addr, remote.Addr(), Ethernet)
	s := newSocket(p, w.ephemeral(netip.AddrPortFrom(p.Addr, 0)), remote, pipes[0])
	answered := false
	s.out.signal(func() {
		if l, ok := w.ports[port{addr: remote, cable: Ethernet}].(*socketListener); ok && !s.closed {
			l.take(s.pair(newSocket(l.process, remote, s.local, pipes[1])))
		}
		w.newPipes(p.Addr, remote.Addr(), Ethernet)[1].signal(func() { // A reset must not discard the answer.
			answered = true
			s.changed.broadcast(w)
		})
	})
	defer context.AfterFunc(ctx, func() {
		defer w.lock()()
		s.changed.broadcast(w)
	})()
	giveUp := w.Now() + connectTimeout
	for !answered && ctx.Err() == nil && !p.dead && w.Now() < giveUp {
		s.changed.wait(p, s.key, giveUp)
	}
	if answered && s.peer != nil && ctx.Err() == nil && !p.dead {
		return s, nil
	}
	s.close()
	if answered {
		return nil, cmp.Or(ctx.Err(), os.NewSyscallError("connect", syscall.ECONNREFUSED))
	}
	return nil, cmp.Or(ctx.Err(), os.NewSyscallError("connect", syscall.ETIMEDOUT))
}

func (n sockets) Listen(_ context.Context, _ *net.ListenConfig, _ string, addr netip.AddrPort) (net.Listener, error) {
	p, w := n.p, n.p.world
	p.Sleep(0, 0)
	defer w.lock()()
	addr = w.ephemeral(addr)
	l := &socketListener{process: p, addr: addr, port: port{addr: netip.AddrPortFrom(p.Addr, addr.Port()), cable: Ethernet}}
	if p.dead || !w.bind(l.port, l) {
		return nil, os.NewSyscallError("bind", syscall.EADDRINUSE)
	}
	l.key = p.track(l)
	return l, nil
}

// A socketListener has a backlog without limit. The world's lock guards it.
type socketListener struct {
	process *Process
	addr    netip.AddrPort
	port    port
	key     uint64

	backlog []*socket
	changed cond
	closed  bool
}

func (l *socketListener) String() string { return fmt.Sprint("a socket that listens on ", l.addr) }
func (l *socketListener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l *socketListener) take(s *socket) {
	l.backlog = append(l.backlog, s)
	l.changed.broadcast(l.process.world)
}

func (l *socketListener) Accept() (net.Conn, error) {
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

func (l *socketListener) sever() {
	l.process.world.unbind(l.port, l)
	for _, s := range l.backlog {
		s.abort()
		s.close()
	}
	l.backlog = nil
}

func (l *socketListener) Close() error {
	l.process.Sleep(l.key, 0)
	defer l.process.world.lock()()
	l.closed = true
	l.sever()
	l.changed.broadcast(l.process.world)
	l.process.untrack(l)
	return nil
}
