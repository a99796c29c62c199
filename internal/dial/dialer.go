// Package dial connects on the first of the listed providers that reaches an address.
package dial

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A Dialer makes the dials of one host. Any goroutine may call its methods.
type Dialer struct {
	system    provider.System
	registry  *metrics.Registry
	deadPaths deadPathSet
}

// NewDialer returns a dialer that counts and lists its connections in the registry.
func NewDialer(system provider.System, registry *metrics.Registry) *Dialer {
	return &Dialer{system: system, registry: registry}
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
	r, err := newRoute(ctx, d, req, trace)
	if err != nil {
		return &net.OpError{Op: "dial", Net: req.Network, Err: err}
	}
	c, skipped, err := r.dial(ctx)
	if err != nil {
		if ctx.Err() != nil {
			err = netutil.ContextError{Err: ctx.Err()}
		}
		trace.end(nil, err)
		return &net.OpError{Op: "dial", Net: req.Network, Source: req.LocalAddr, Addr: netutil.TCPAddr(r.remotes[0]), Err: err}
	}
	d.registry.AddDialed(c, skipped)
	own(c, skipped)
	r.noteFallbacks(c, skipped)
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
	r, err := newRoute(ctx, d, req, nil)
	if err != nil {
		return Plan{}, err
	}
	var skipped transport.Failures
	for _, p := range r.providers {
		why := r.ruleOut(p)
		if why == nil {
			why = p.Check(ctx)
		}
		for i, usable := 0, why == nil; usable && i < len(r.remotes); i++ {
			remote := r.remotes[i]
			device, err := p.Reach(ctx, netip.AddrPortFrom(remote.Addr(), max(remote.Port(), 1))) // Some systems refuse port 0.
			if err == nil {
				return Plan{remote, p.Traits().Name, device, skipped}, nil
			}
			why = cmp.Or(why, err)
		}
		skipped = append(skipped, transport.Failure{Provider: p.Traits().Name, Err: why})
	}
	return Plan{Remote: r.remotes[0], Skipped: skipped}, nil
}
