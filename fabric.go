package fabricnet

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/session"
	"github.com/fabricnet/fabricnet/internal/stream"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// fabric is a provider of libfabric's.
type fabric struct {
	p            *provider.Provider
	besideKernel bool // The provider kernel is listed too.
}

func (f fabric) name() string       { return f.p.Name }
func (f fabric) usesTCPPort() bool  { return f.p.TCPPort }
func (f fabric) crossesLinks() bool { return !f.p.SharedMemory }

func (f fabric) ruleOut(ip netip.Addr, errno syscall.Errno) error { return f.p.RuleOut(ip, errno) }

func (f fabric) check(ctx context.Context) error { return cmp.Or(f.p.Check(ctx), f.yieldsToKernel()) }
func (f fabric) absence() error                  { return cmp.Or(f.p.Absence(), f.yieldsToKernel()) }

// yieldsToKernel keeps Soft-iWARP from taking a listener's TCP port, and from sending its
// handshake to plain servers.
func (f fabric) yieldsToKernel() error {
	if f.besideKernel && !f.p.TCPPort && f.p.OnSoftIWARP() {
		return provider.Unavailablef("Soft-iWARP needs the TCP port, which kernel has: list %s without kernel to use it", f.name())
	}
	return nil
}

func (f fabric) dial(ctx context.Context, cfg *Config, local, remote netip.AddrPort, watch *stopwatch) (*Conn, error) {
	link, err := session.Dial(ctx, f.p, session.DialOptions{
		Local: local, Remote: remote, Exclusive: cfg.Exclusive, Spin: cmp.Or(cfg.Spin, stream.DefaultSpin),
		Attach: func(l *ep.Link) ep.Stream { return f.newStream(l, cfg) }, Pause: watch.pause,
	})
	if err != nil {
		return nil, err
	}
	return f.newConn(link), nil
}

func (f fabric) listen(_ context.Context, network string, addr netip.AddrPort, q *acceptQueue) (source, error) {
	return session.Listen(f.p, session.ListenOptions{
		Addr: addr, Network: network, Backlog: q.backlog, Exclusive: q.cfg.Exclusive, Limits: q.limits,
		Drains: q.adopted, Acceptor: acceptor{f, q},
	})
}

func (f fabric) newStream(l *ep.Link, cfg *Config) *stream.Stream {
	logger := cfg.Logger // cfg lies in its dial, which must not live as long as the stream.
	return stream.New(l.Shard(), l, stream.Config{
		KeepAlive: cfg.KeepAlive, Spin: cfg.Spin, ReadBuffer: cfg.ReadBuffer, WriteBuffer: cfg.WriteBuffer,
		Broke: func(err error) {
			cause := resetCause(err)
			resets.add(f.name(), cause)
			local, remote := l.Addrs()
			logLater(logger, slog.LevelWarn, "connection broke", "provider", f.name(),
				"local", local, "remote", remote, "cause", cause, "reason", err)
		},
	})
}

func (f fabric) newConn(l *ep.Link) *Conn {
	s := l.Stream().(*stream.Stream)
	local, remote := l.Addrs()
	return newConn(fabricConn{s}, tcpAddr(local), tcpAddr(remote), Info{Provider: f.name(), Device: l.Shard().Device(), Shared: l.Shared()})
}

type fabricConn struct{ *stream.Stream }

func (c fabricConn) stats() Stats { return Stats(c.Stats()) }
func (c fabricConn) abandon()     { c.Abandon() }

func (c fabricConn) status(to *ConnStatus) {
	s := c.Status()
	to.Stats, to.Unsent, to.Idle, to.RoundTrip = Stats(s.Stats), s.Unsent, s.Idle, s.RoundTrip
}

// acceptor passes a fabric's connections to a listener's queue.
type acceptor struct {
	fabric
	q *acceptQueue
}

func (a acceptor) Reserve() bool               { return a.q.reserve() }
func (a acceptor) Release()                    { a.q.release() }
func (a acceptor) Attach(l *ep.Link) ep.Stream { return a.newStream(l, &a.q.cfg) }
func (a acceptor) Deliver(l *ep.Link) bool     { return a.q.deliver(a.newConn(l)) }
func (a acceptor) Health(err error)            { a.q.setHealth(a.name(), err) }

func (a acceptor) Refused(client netip.AddrPort, why error) {
	refusals.add(a.name(), failureCause(why))
	switch {
	case !a.usesTCPPort() || !errors.Is(why, wire.Refusal(wire.RefusedMalformed)):
		logLater(a.q.cfg.Logger, slog.LevelWarn, "refused a connection", "provider", a.name(), "remote", client, "reason", why)
	case a.q.strangers.allow():
		logLater(a.q.cfg.Logger, slog.LevelWarn, "refused a connection", "provider", a.name(), "remote", client, "reason",
			"the client did not make a fabricnet handshake: to serve plain TCP clients, list the provider kernel in place of "+a.name()+
				" (this is logged once a minute at most)")
	}
}
