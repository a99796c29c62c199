// Package dial connects on the first of the listed providers that reaches an address.
package dial

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/fabricnet/fabricnet/internal/kernel"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A Dialer makes the dials of one host. Any goroutine may call its methods.
type Dialer struct {
	system   provider.System
	registry *metrics.Registry
	kernel   *kernel.Provider
	memory   memory
}

// NewDialer returns a dialer that counts and lists its connections in the registry.
func NewDialer(system provider.System, kernel *kernel.Provider, registry *metrics.Registry) *Dialer {
	return &Dialer{system: system, kernel: kernel, registry: registry}
}

// A Request is a fabricnet.Dialer, checked, and the arguments of one call.
type Request struct {
	transport.Options
	Providers     []transport.Provider
	Device        string
	Address       string
	LocalAddr     net.Addr
	FallbackDelay time.Duration
	Resolver      *net.Resolver
}

// Dial gives own a connection that the registry lists, and why the providers before its own did not carry it.
// That comes before the program's hooks and logger run, so that a panic there leaks nothing. The error is a *[net.OpError].
func (d *Dialer) Dial(ctx context.Context, req Request, own func(transport.Conn, transport.Failures)) error {
	ctx, trace := takeConnectTrace(ctx, req.Network)
	local, remotes, err := addresses(ctx, &req)
	if err != nil {
		return &net.OpError{Op: "dial", Net: req.Network, Err: err}
	}
	r := newRoute(d, &req, local, remotes, trace)
	c, err := r.dial(ctx)
	if err != nil {
		r.noteFailure(err)
		trace.end(nil, err)
		return &net.OpError{Op: "dial", Net: req.Network, Source: req.LocalAddr, Addr: netutil.TCPAddr(remotes[0]), Err: err}
	}
	skipped := r.noteSuccess(c)
	d.registry.AddDialed(c, skipped)
	own(c, skipped)
	r.reportFallbacks(c.Label(), skipped)
	trace.end(c, nil)
	label := c.Label()
	d.registry.Dials.Add(label.Provider, "")
	metrics.Log(req.Logger, slog.LevelDebug, "connected", "provider", label.Provider, "local", label.Local, "remote", label.Remote)
	return nil
}

// A Plan is the way that a dial would take. It has no Provider if there is none.
type Plan struct {
	Remote           netip.AddrPort
	Provider, Device string
	Skipped          transport.Failures
}

// Plan goes through providers and addresses in a dial's order, and connects nothing.
func (d *Dialer) Plan(ctx context.Context, req Request) (Plan, error) {
	local, remotes, err := addresses(ctx, &req)
	if err != nil {
		return Plan{}, err
	}
	r := newRoute(d, &req, local, remotes, nil)
	for _, s := range r.steps {
		var device string
		if s.err = s.provider.Check(ctx); s.err == nil {
			device, s.err = s.provider.Reach(ctx, netip.AddrPortFrom(s.remote.Addr(), max(s.remote.Port(), 1))) // Some systems refuse port 0.
		}
		if name := s.provider.Traits().Name; s.err == nil {
			return Plan{s.remote, name, device, r.failuresBefore(name)}, nil
		}
	}
	return Plan{Remote: remotes[0], Skipped: r.failures()}, nil
}
