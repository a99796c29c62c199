package shm

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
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
	sockets  []Listener
	cancel   context.CancelFunc // It ends the handshakes.
}

// Listen starts to accept connections.
func (c Connector) Listen(p *provider.Provider, o ep.ListenOptions) (ep.Listener, error) {
	l := &listener{ListenOptions: o, system: c.system, provider: p}
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(context.Background())
	if err := l.bind(); err != nil {
		_ = l.Close() // The error that matters is the first.
		return nil, err
	}
	for _, ln := range l.sockets {
		go ep.ServeSockets(ctx, o.Backlog, ln.Accept, l.answer)
	}
	return l, nil
}

// bind takes the port that was asked for, or else one of Linux's ephemeral ports. The
// TCP port, which the listener takes next, says whether that is really free.
func (l *listener) bind() error {
	ip, port := l.ListenOptions.Addr.Addr(), l.ListenOptions.Addr.Port()
	shown := ip
	if ip.IsUnspecified() && l.Network == "tcp" {
		ip, shown = netip.Addr{}, netip.IPv6Unspecified()
	}
	picked := port == 0
	if picked {
		const firstEphemeral, ephemeralPorts = 32768, 28232
		port = uint16(firstEphemeral + rand.IntN(ephemeralPorts))
	}
	l.ListenOptions.Addr = netip.AddrPortFrom(shown, port)
	name := socketName(ip, port)
	err := l.take(name)
	if errors.Is(err, syscall.EADDRINUSE) && !picked && !l.isOurs(name) {
		return provider.Unavailablef("a process of another user has the name %s, so end that (ss -xp shows it) or use another port: %w", name, err)
	}
	if err != nil {
		return err
	}
	for _, path := range l.paths(ip, port) {
		if err := l.take(path); err != nil {
			return fmt.Errorf("cannot listen on %s, so check %s: %w", path, provider.SocketDirEnv, err)
		}
	}
	return nil
}

func (l *listener) take(name string) error {
	ln, err := l.system.Listen(name)
	if err == nil {
		l.sockets = append(l.sockets, ln)
	}
	return err
}

// isOurs reports whether a process of this user's listens on a name.
func (l *listener) isOurs(name string) bool {
	socket, err := l.system.Dial("", name)
	if err != nil {
		return false
	}
	defer socket.Close()
	return socket.SameUser()
}

// paths returns the listener's names in the directory that other network namespaces share.
func (l *listener) paths(ip netip.Addr, port uint16) (paths []string) {
	set := l.provider.Set
	if set.SocketDir() == "" {
		return nil
	}
	for _, addr := range set.HostAddrs() {
		if path := set.SocketPath(netip.AddrPortFrom(addr, port)); path != "" && slices.Contains(servers(addr), ip) && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func (l *listener) Addr() netip.AddrPort { return l.ListenOptions.Addr }

// Close frees the first name last, since a successor that gets it takes the others at once.
func (l *listener) Close() (err error) {
	l.cancel()
	for _, ln := range slices.Backward(l.sockets) {
		err = errors.Join(err, ln.Close())
	}
	return err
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
	if !socket.SameUser() && !l.Gate.Door().Terms().Plain { // Only a listener for plain TCP has chosen to serve every user.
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
	if socket.Send(ep.Refusal(l.Gate, verdict), nil) == nil { // A client that has gone was refused nothing.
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
	lane.start(l.Shards, l.provider, admission.Connected)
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
