package shm

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// listener is an [ep.Listener] that accepts Unix sockets.
type listener struct {
	ep.ListenOptions
	system   System
	provider *provider.Provider
	ln       Listener
	cancel   context.CancelFunc // It ends the handshakes.
}

// Listen starts to accept connections.
func (c Connector) Listen(p *provider.Provider, o ep.ListenOptions) (ep.Listener, error) {
	l := &listener{ListenOptions: o, system: c.system, provider: p}
	if err := l.bind(); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(context.Background())
	go ep.ServeSockets(ctx, o.Backlog, l.ln.Accept, l.answer)
	return l, nil
}

// bind takes the port that was asked for, or else one of Linux's ephemeral ports.
func (l *listener) bind() (err error) {
	ip, port := l.ListenOptions.Addr.Addr(), l.ListenOptions.Addr.Port()
	shown := ip
	if ip.IsUnspecified() && l.Network == "tcp" {
		ip, shown = netip.Addr{}, netip.IPv6Unspecified()
	}
	others := rivals(ip, l.provider.Set.HostAddrs)
	const firstEphemeral, ephemeralPorts, picks = 32768, 28232, 1000
	for range picks {
		try := port
		if port == 0 {
			try = uint16(firstEphemeral + rand.IntN(ephemeralPorts))
		}
		l.ListenOptions.Addr = netip.AddrPortFrom(shown, try)
		if err = l.takeName(ip, try, others); port != 0 || !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return err
}

// takeName fails if a listener of this user's has the port on one of the other addresses.
func (l *listener) takeName(ip netip.Addr, port uint16, others []netip.Addr) (err error) {
	name := socketName(ip, port)
	answers := func(name string) bool {
		socket, err := connect(l.system, "", name)
		if err == nil {
			_ = socket.Close() // Nothing has been written.
		}
		return err == nil
	}
	// The name comes first, so that of two listeners at once, one sees the other.
	l.ln, err = l.system.Listen(name)
	if errors.Is(err, syscall.EADDRINUSE) && !answers(name) { // No dialer would take that one for this listener.
		return provider.Unavailablef("%w, %s, so end that process (ss -xp shows it) or use another port: %w", errOtherUser, name, err)
	}
	if err != nil {
		return err
	}
	if slices.ContainsFunc(others, func(ip netip.Addr) bool { return socketName(ip, port) != name && answers(socketName(ip, port)) }) {
		_ = l.ln.Close() // It has accepted nobody.
		return os.NewSyscallError("bind", syscall.EADDRINUSE)
	}
	return nil
}

func (l *listener) Addr() netip.AddrPort { return l.ListenOptions.Addr }

func (l *listener) Close() error {
	l.cancel()
	return l.ln.Close()
}

// A client is a dialer that has said what it wants.
type client struct {
	socket  Socket
	hello   wire.Greeting
	request wire.Request
	file    File
}

// answer takes one socket through its handshake, and reports whether a lane has taken that over.
func (l *listener) answer(ctx context.Context, socket Socket, heard func() bool) (kept bool) {
	if !socket.SameUser() {
		return false
	}
	c, verdict, err := l.hear(ctx, socket)
	if !heard() || ctx.Err() != nil {
		verdict, err = wire.RefusedClosed, nil
	}
	if verdict == wire.Welcome {
		if verdict, err = l.admit(c); verdict == wire.Welcome {
			return true
		}
	} else if c.file != nil {
		c.file.Close()
	}
	if socket.Send(wire.Greet(verdict, 0).Bytes(), nil) == nil { // A client that has gone was refused nothing.
		if err == nil {
			err = wire.Refusal(verdict)
		}
		l.Gate.Refused(c.request.Dialer, err)
	}
	return false
}

// hear reads the hello. The error, if there is one, says more than the verdict.
func (l *listener) hear(ctx context.Context, socket Socket) (c client, verdict wire.Kind, err error) {
	const longestHello = 512
	b, file, err := receiveWithin(ctx, socket, longestHello)
	if ofi.IsShortage(err) && l.Gate.CloseIdle() { // They may have held what it lacked.
		b, file, err = receiveWithin(ctx, socket, longestHello)
	}
	if ofi.IsShortage(err) {
		return c, wire.RefusalFor(err), err
	}
	c.socket, c.file = socket, file
	if c.hello, verdict = wire.JudgeHello(b); verdict != wire.Welcome {
		return c, verdict, err
	}
	var ok bool
	if c.request, ok = wire.ParseRequest(b[wire.GreetingLen:]); !ok || file == nil {
		return c, wire.RefusedMalformed, nil
	}
	return c, wire.Welcome, nil
}

// admit gives the client an endpoint and its first link, if there is room. It takes over the
// client's file. The error, if there is one, says more than a refusal does.
func (l *listener) admit(c client) (wire.Kind, error) {
	admission, verdict := l.Gate.Admit(c.hello, c.request.Dialer)
	if verdict != wire.Welcome {
		c.file.Close()
		return verdict, nil
	}
	lane, err := l.open(c)
	if err != nil {
		admission.Cancel()
		return wire.RefusalFor(err), err
	}
	welcome := admission.Welcome(0, c.request.Listener, wire.RouteOf(c.request.Dialer.Addr(), c.request.Listener))
	if err := c.socket.Send(welcome.Bytes(), lane.out.file()); err != nil {
		admission.Cancel()
		lane.release()
		return wire.RefusalFor(err), err
	}
	lane.start(l.Shards, l.provider, c.hello, admission.Connected)
	return wire.Welcome, nil
}

func (l *listener) open(c client) (*Lane, error) {
	ledger := &l.Shards.Budget().Registered
	own, err := newPool(l.system, ledger)
	if ofi.IsShortage(err) && l.Gate.CloseIdle() {
		own, err = newPool(l.system, ledger)
	}
	if err != nil {
		c.file.Close()
		return nil, err
	}
	return newLane(c.socket, own, c.file)
}
