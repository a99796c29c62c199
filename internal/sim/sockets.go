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
	"github.com/fabricnet/fabricnet/internal/netutil"
)

// sockets is a process's [kernel.Sockets].
type sockets struct{ p *Process }

// connectTimeout is how long Linux tries to connect.
const connectTimeout = 127 * time.Second

func (n sockets) Dial(ctx context.Context, d *net.Dialer, remote netip.AddrPort) (kernel.Socket, error) {
	n.p.Sleep(0, 0)
	defer n.p.world.lock()()
	local := n.p.source(remote.Addr())
	if d.LocalAddr != nil {
		local = netutil.AddrPort(d.LocalAddr).Addr()
	}
	s := bindSocket(n.p, local)
	if err := s.connect(ctx, remote); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// bindSocket needs the lock, and so does connect.
func bindSocket(p *Process, ip netip.Addr) *socket {
	return newSocket(p, p.world.ephemeral(netip.AddrPortFrom(ip, 0)), netip.AddrPort{}, &pipe{world: p.world})
}

func (s *socket) connect(ctx context.Context, remote netip.AddrPort) error {
	p, w := s.process, s.process.world
	pipes := w.newPipes(s.local.Addr(), remote.Addr(), Ethernet)
	s.remote, s.out = remote, pipes[0]
	answered, rule := false, w.rules[remote]
	s.out.signal(func() {
		to := cmp.Or(rule.RedirectTo, remote)
		if l := w.socketListenerAt(to); l != nil && !s.orphaned && !rule.Reject && !rule.Drop {
			l.take(s.pair(newSocket(l.process, to, s.local, pipes[1])))
		}
		w.newPipes(s.local.Addr(), remote.Addr(), Ethernet)[1].signal(func() { // A reset must not discard the answer.
			answered = !rule.Drop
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
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case !answered || p.dead:
		return os.NewSyscallError("connect", syscall.ETIMEDOUT)
	case s.peer == nil:
		return os.NewSyscallError("connect", syscall.ECONNREFUSED)
	}
	return nil
}

// socketListenerAt returns nil if nothing there takes a socket.
func (n *network) socketListenerAt(addr netip.AddrPort) *socketListener {
	switch l := n.ports[port{addr: addr, cable: Ethernet}].(type) {
	case *socketListener:
		return l
	case *passive:
		return l.sockets
	}
	return nil
}

func (n sockets) Listen(_ context.Context, _ *net.ListenConfig, _ string, addr netip.AddrPort) (net.Listener, error) {
	p, w := n.p, n.p.world
	p.Sleep(0, 0)
	defer w.lock()()
	addr = w.ephemeral(addr)
	l := &socketListener{process: p, addr: addr}
	if p.dead || !w.bind(l, p.portsOf(addr, Ethernet)...) {
		return nil, os.NewSyscallError("bind", syscall.EADDRINUSE)
	}
	l.key = p.track(l)
	return l, nil
}

// A socketListener has a backlog without limit. The world's lock guards it.
type socketListener struct {
	process *Process
	addr    netip.AddrPort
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
	l.process.world.unbind(l)
	for _, s := range l.backlog {
		s.abort()
		s.close()
	}
	l.backlog = nil
}

func (l *socketListener) Close() error {
	l.process.Sleep(l.key, 0)
	defer l.process.world.lock()()
	l.shut()
	l.process.untrack(l)
	return nil
}

func (l *socketListener) shut() {
	l.closed = true
	l.sever()
	l.changed.broadcast(l.process.world)
}
