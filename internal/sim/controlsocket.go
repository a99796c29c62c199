package sim

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/control"
)

// controlNetwork is a process's [control.Network].
type controlNetwork struct{ p *Process }

func (n controlNetwork) Bind(ip netip.Addr) (control.Socket, error) {
	defer n.p.world.lock()()
	if n.p.lacks(Descriptors) {
		return nil, os.NewSyscallError("socket", syscall.EMFILE)
	}
	s := bindSocket(n.p, ip)
	s.lingerZero = true
	return controlSocket{s}, nil
}

func (n controlNetwork) Listen(network string, addr netip.AddrPort) (net.Listener, error) {
	return sockets(n).Listen(context.Background(), nil, network, addr)
}

func (controlNetwork) View(c net.Conn) control.Socket { return controlSocket{c.(*socket)} }

// Random draws nothing from the world, whose numbers have a fixed order.
func (n controlNetwork) Random() uint64 {
	defer n.p.world.lock()()
	n.p.serial++
	return (n.p.id<<32 | n.p.serial) * 0x9e3779b97f4a7c15 >> 1
}

// A controlSocket does not stop for the loop in the calls that are made under a shard's lock.
type controlSocket struct{ *socket }

func (s controlSocket) now(f func()) {
	defer s.process.world.lock()()
	f()
}

func (s controlSocket) Port() uint16 { return s.local.Port() }

func (s controlSocket) Connect(ctx context.Context, remote netip.AddrPort) error {
	return s.call(func() error { return s.connect(ctx, remote) })
}

func (s controlSocket) SetInbound() { s.now(func() { s.lingerZero = true }) }

func (s controlSocket) SetOutbound() int {
	s.now(func() { s.lingerZero = false })
	return s.Room()
}

func (s controlSocket) RoundTrip() time.Duration { return 2 * s.process.world.Latency }

func (s controlSocket) Peek(p []byte) (int, error) { return s.read(p, false) }

func (s controlSocket) SetReadDeadline(t time.Time) error {
	s.now(func() {
		s.readBy = s.process.world.at(t)
		s.changed.broadcast(s.process.world)
	})
	return nil
}

func (s controlSocket) WriteNow(p []byte) (int, error) {
	defer s.process.world.lock()()
	if s.writeShut || s.reset {
		return 0, syscall.EPIPE
	}
	return s.send(slices.Clone(p)), nil
}

func (s controlSocket) Room() int {
	defer s.process.world.lock()()
	return max(s.process.world.SocketBuffer/8*7-s.unacked, 0)
}

func (s controlSocket) AwaitRoom() error {
	return s.call(func() error {
		return s.await(&s.writeBy, func() bool { return s.unacked <= s.process.world.SocketBuffer/3*2 || s.writeShut || s.reset })
	})
}

// Silence stands for the kernel's probes, which any machine that can be reached answers.
func (s controlSocket) Silence() (time.Duration, bool) {
	defer s.process.world.lock()()
	if s.out.up() {
		s.heardAt = s.process.world.Now()
	}
	return s.process.world.Now() - s.heardAt, true
}
