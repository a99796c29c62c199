package fabricnet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// ListenConfig holds options for listening. The zero value is ready to use.
type ListenConfig struct {
	Config

	// Backlog is the most fabric connections that wait for Accept. Further
	// dials are refused. The default is 4096.
	Backlog int

	// MaxConns and MaxConnsPerHost are the most connections that each fabric
	// provider has open at once, in all and from one IP address. Further dials
	// are refused. The defaults are 1,048,576, and the 64,512 that ports allow.
	MaxConns, MaxConnsPerHost int

	// MaxEndpoints and MaxEndpointsPerHost bound in the same way the endpoints
	// that carry those connections. The defaults are 65,536 and 32,768 on verbs
	// and tcp, 1,024 for both on shm, and 256 and 32 on other RDM providers,
	// whose endpoints can take tens of megabytes.
	MaxEndpoints, MaxEndpointsPerHost int
}

// Listen announces on a local address, as [net.Listen] does, on every listed
// provider that can serve it. The network must be "tcp", "tcp4" or "tcp6".
// The result is a *[Listener].
func Listen(network, address string) (net.Listener, error) {
	return new(ListenConfig).Listen(context.Background(), network, address)
}

// Listen announces on a local address. See the function [Listen]. The context
// bounds the call and has no effect on the listener.
func (lc *ListenConfig) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	addrs, err := resolve(ctx, net.DefaultResolver, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	// Package net listens on a name's first IPv4 address if it has one.
	addr := addrs[max(0, slices.IndexFunc(addrs, func(a netip.AddrPort) bool { return a.Addr().Is4() }))]

	b, err := lc.bind(ctx, network, addr)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: tcpAddr(addr), Err: err}
	}
	return lc.announce(b), nil
}

func (lc *ListenConfig) announce(b *binding) *Listener {
	l := &Listener{b}
	runtime.AddCleanup(l, func(b *binding) { go b.close() }, b) //nolint:errcheck // Nobody is left to tell.
	info := l.Info()
	for _, skip := range info.Skipped {
		log(lc.Logger, slog.LevelInfo, "not listening", "provider", skip.Provider, "addr", b.addr, "reason", skip.Reason)
	}
	log(lc.Logger, slog.LevelInfo, "listening", "providers", info.Providers, "addr", b.addr)
	return l
}

// A binding is a listener's providers on one port. Their goroutines refer to
// it and not to the Listener, so that a dropped Listener can be reclaimed.
type binding struct {
	network string
	addr    *net.TCPAddr
	queue   *acceptQueue
	sources []source // in the order opened
	skipped failures
	closed  atomic.Bool
}

// bind takes one port number on every provider that can serve addr.
func (lc *ListenConfig) bind(ctx context.Context, network string, addr netip.AddrPort) (*binding, error) {
	cfg, list, err := lc.settings()
	if err != nil {
		return nil, err
	}
	onTCPPort, others := splitByPort(list)
	// The environment's list serves the process's dialers too, which may need several of these.
	if _, own := provider.Select(lc.Providers); own && len(onTCPPort) > 1 {
		return nil, fmt.Errorf("providers %s and %s in Config.Providers both need the TCP port: a listener can have only one of them",
			onTCPPort[0].name(), onTCPPort[1].name())
	}
	// The TCP port opens last and closes first: whoever sees it answer, as a
	// health check does, can count on the fabric too.
	list = append(others, onTCPPort...)
	// The first provider picks a port that is free in its own space only.
	const portPicks = 64
	for pick := 1; ; pick++ {
		b := &binding{network: network, queue: newAcceptQueue(lc, cfg, network)}
		err := b.open(ctx, list, addr)
		if err == nil {
			return b, nil
		}
		_ = b.close() // The error that matters is open's.
		if addr.Port() != 0 || !errors.Is(err, syscall.EADDRINUSE) || pick == portPicks {
			return nil, err
		}
	}
}

func (b *binding) open(ctx context.Context, list []carrier, addr netip.AddrPort) error {
	// RDMA's ports are one space for both IP versions. So where a program has a listener for
	// each on one port, as TCP allows, the fabric can serve only the first of them.
	mayHaveTwin := b.network != "tcp" && addr.Port() != 0 && slices.ContainsFunc(list, isKernel)
	var portHolder carrier
	for _, p := range list {
		if p.usesTCPPort() && portHolder != nil {
			b.skip(p, provider.Unavailablef("it needs the TCP port, which %s has", portHolder.name()))
			continue
		}
		switch s, err := b.listen(ctx, p, addr); {
		case err == nil:
			b.sources = append(b.sources, s)
			b.queue.serve(p.name(), nil)
			b.addr = tcpAddr(s.Addr())
			addr = netip.AddrPortFrom(addr.Addr(), s.Addr().Port())
			if p.usesTCPPort() {
				portHolder = p
			}
		case ctx.Err() != nil:
			return contextError{ctx.Err()}
		case unavailable(err):
			b.skip(p, err)
		case p.usesTCPPort(), ofi.IsShortage(err): // After a shortage, the listener would lack the fabric for life.
			return err
		case b.queue.adopted && errors.Is(err, syscall.EADDRINUSE):
			b.bindLater(p, addr, err)
		case errors.Is(err, syscall.EADDRINUSE) && !mayHaveTwin: // Clients would reach the other listener.
			return err
		case privileged(addr.Port()) && errors.Is(err, syscall.EACCES): // The right to TCP's port can come by other ways.
			b.skip(p, fmt.Errorf("a port below 1024 needs the capability CAP_NET_BIND_SERVICE: %w", err))
		default:
			b.skip(p, err)
		}
	}
	if len(b.sources) == 0 && !b.queue.adopted {
		return b.skipped.err()
	}
	return nil
}

func (b *binding) listen(ctx context.Context, p carrier, addr netip.AddrPort) (source, error) {
	if err := p.ruleOut(addr.Addr(), syscall.EADDRNOTAVAIL); err != nil {
		return nil, err
	}
	if err := p.check(ctx); err != nil {
		return nil, err
	}
	return p.listen(ctx, b.network, addr, b.queue)
}

func (b *binding) skip(p carrier, why error) { b.skipped = append(b.skipped, failure{p.name(), why}) }

func privileged(port uint16) bool { return port > 0 && port < 1024 }

func (b *binding) close() error {
	if b.closed.Swap(true) {
		return net.ErrClosed
	}
	if b.queue.adopted {
		defer b.queue.drain()
	} else {
		b.queue.close()
	}
	var errs []error
	for _, s := range slices.Backward(b.sources) {
		errs = append(errs, s.Close())
	}
	return errors.Join(errs...)
}

// Listener accepts connections from all of its providers. It behaves as
// [net.TCPListener] does, and many goroutines may call its methods at once.
type Listener struct{ b *binding }

var _ net.Listener = (*Listener)(nil)

func (l *Listener) ok() bool { return l != nil && l.b != nil }

func (l *Listener) wrap(op string, err error) error {
	runtime.KeepAlive(l)
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: l.b.network, Addr: l.b.addr, Err: err}
}

// Accept waits for the next connection, a *[Conn]. A client's failed
// handshake is never reported here.
func (l *Listener) Accept() (net.Conn, error) {
	if !l.ok() {
		return nil, syscall.EINVAL
	}
	c, err := l.b.queue.accept()
	if err = l.wrap("accept", err); err != nil {
		return nil, err
	}
	return c, nil
}

// Close stops listening, ends blocked Accept calls and resets the connections
// that were waiting for one. Accepted connections are not affected.
// A listener from [ListenConfig.Adopt] leaves the waiting ones to Accept.
func (l *Listener) Close() error {
	if !l.ok() {
		return syscall.EINVAL
	}
	return l.wrap("close", l.b.close())
}

// Addr returns the listening address, a *[net.TCPAddr]. Do not modify it.
func (l *Listener) Addr() net.Addr {
	if !l.ok() {
		return nil
	}
	return l.b.addr
}

// SetDeadline sets the deadline for blocked and future Accept calls.
// The zero time means none.
func (l *Listener) SetDeadline(t time.Time) error {
	if !l.ok() {
		return syscall.EINVAL
	}
	return l.wrap("set", l.b.queue.setDeadline(t))
}

// Info reports which providers are serving now, and why the others are not.
func (l *Listener) Info() ListenerInfo {
	if !l.ok() {
		return ListenerInfo{}
	}
	serving, down := l.b.queue.status()
	return ListenerInfo{serving, slices.Concat(l.b.skipped, down).skips()}
}
