// Package fabric makes a [transport.Provider] of each of libfabric's providers: a
// session finds the link for a connection, and a stream runs on that.
package fabric

import (
	"cmp"
	"context"
	"net/netip"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/session"
	"github.com/fabricnet/fabricnet/internal/stream"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A Stack is the parts of one host that all its fabrics use.
type Stack struct {
	Sessions *session.Set
	Registry *metrics.Registry
}

// Provider returns p on this stack. besideKernel says that the provider kernel is listed too.
func (s *Stack) Provider(p *provider.Provider, besideKernel bool) transport.Provider {
	return fabric{s, p, besideKernel}
}

type fabric struct {
	stack        *Stack
	p            *provider.Provider
	besideKernel bool
}

func (f fabric) Traits() transport.Traits {
	return transport.Traits{Name: f.p.Name, TCPPort: f.p.TCPPort, OnAdapters: f.p.OnVerbs, CrossesLinks: !f.p.SharedMemory}
}

func (f fabric) RuleOut(ip netip.Addr, errno syscall.Errno) error {
	err := f.p.RuleOut(ip, errno)
	if err == nil && f.besideKernel && f.p.OnVerbs && f.p.Spec.Adapter == "" && f.p.Set.OnInternet(ip) {
		return provider.Unavailablef("%v is a public address behind a gateway: to use RDMA there, name the device in %s", ip, provider.DeviceEnv)
	}
	return err
}

func (f fabric) Check(ctx context.Context) error { return cmp.Or(f.p.Check(ctx), f.yieldsToKernel()) }
func (f fabric) Absence() error                  { return cmp.Or(f.p.Absence(), f.yieldsToKernel()) }

// yieldsToKernel keeps Soft-iWARP from taking a listener's TCP port, and from sending its
// handshake to plain servers.
func (f fabric) yieldsToKernel() error {
	if f.besideKernel && !f.p.TCPPort && f.p.OnSoftIWARP() {
		return provider.Unavailablef("Soft-iWARP needs the TCP port, which kernel has: list %s without kernel to use it", f.p.Name)
	}
	return nil
}

func (f fabric) Reach(ctx context.Context, remote netip.AddrPort) (device string, err error) {
	return f.p.Reach(ctx, remote)
}

func (f fabric) Dial(ctx context.Context, o transport.DialOptions) (transport.Conn, error) {
	link, err := f.stack.Sessions.Dial(ctx, f.p, session.DialOptions{
		Local: o.Local, Remote: o.Remote, Exclusive: o.Exclusive, BesideKernel: f.besideKernel, Spin: cmp.Or(o.Spin, stream.DefaultSpin),
		Attach: func(l *ep.Link) ep.Stream { return f.newStream(l, &o.Options) }, Terms: o.Terms,
	})
	if err != nil {
		return nil, err
	}
	return newConn(link, o.Network), nil
}

func (f fabric) Listen(_ context.Context, o transport.ListenOptions) (transport.Listener, error) {
	return f.stack.Sessions.Listen(f.p, session.ListenOptions{
		Addr: o.Addr, Network: o.Network, Backlog: o.Backlog, Exclusive: o.Exclusive, Limits: o.Limits,
		Drains: o.Drains, Window: stream.WindowFor(o.ReadBuffer), Door: o.Door, Acceptor: &acceptor{fabric: f, options: o},
	})
}

func (f fabric) newStream(l *ep.Link, o *transport.Options) *stream.Stream {
	// The options lie in their dial, which must not live as long as the stream.
	logger, registry, name := o.Logger, f.stack.Registry, f.p.Name
	return stream.New(l.Home(), l, stream.Config{
		KeepAlive: o.KeepAlive, Spin: o.Spin, ReadBuffer: o.ReadBuffer, WriteBuffer: o.WriteBuffer,
		Broke: func(err error) {
			cause := metrics.ResetCause(err)
			registry.Resets.Add(name, cause)
			if cause != metrics.Exit { // On TCP, an exit is no fault at all.
				local, remote := l.Addrs()
				registry.Log.Warn(logger, "connection broke", "provider", name, "local", local, "remote", remote, "cause", cause, "reason", err)
			}
		},
		LostFabric: func(err error) (regained func()) {
			_, remote := l.Addrs()
			cause, lostAt := metrics.FailoverCause(err), time.Now()
			registry.Failovers.Add(name, cause)
			registry.Log.Warn(logger, "failed over to TCP", "provider", name, "device", l.Shard().Device(), "remote", remote.Addr(), "cause", cause, "reason", err)
			return func() {
				registry.Recoveries.Add(name, cause)
				registry.Log.Warn(logger, "back on the fabric", "provider", name, "device", l.Shard().Device(), "remote", remote.Addr(), "after", time.Since(lostAt).Round(time.Millisecond))
			}
		},
	})
}
