package fabricnet

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/dial"
	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A Dialer holds options for connecting to an address. The zero value is
// ready to use, and many goroutines may use one Dialer at once.
type Dialer struct {
	Config

	// Timeout bounds a dial, name resolution included. Zero means none.
	Timeout time.Duration

	// Deadline is the time after which dials fail. Zero means none.
	Deadline time.Time

	// LocalAddr is the *net.TCPAddr to dial from, which also picks the RDMA
	// device. Nil leaves the choice to the routing table.
	LocalAddr net.Addr

	// FallbackDelay is how long a dial waits for one of the listed providers
	// before it goes on to the next. As in [net.Dialer], it is also the wait
	// before the other IP version is tried. A dial with a timeout or a deadline
	// waits no longer than an equal share of the time that is left.
	//
	// Zero means 300 ms of silence, or 10 s in all if the time goes on loading libfabric
	// or opening endpoints. If it is negative, the next is tried only when one has failed.
	//
	// A fabric that listens on the TCP port, such as "tcp", gets 1 s by default and no share,
	// since "kernel" would connect to a slow listener of that fabric in vain.
	FallbackDelay time.Duration

	// Resolver looks up names. Nil means net.DefaultResolver.
	Resolver *net.Resolver

	// KeepAliveConfig takes the place of KeepAlive if its Enable is set, as in [net.Dialer].
	KeepAliveConfig net.KeepAliveConfig

	// Control and ControlContext are those of [net.Dialer]. Before a fabric is tried, the function gets a
	// TCP socket that never connects. An error refuses the address on every provider. If it binds or marks
	// that socket, the dial keeps to TCP. Other options have no effect on a fabric.
	Control        func(network, address string, c syscall.RawConn) error
	ControlContext func(ctx context.Context, network, address string, c syscall.RawConn) error
}

// Dial connects to address as [net.Dial] does, on the first listed provider that reaches it.
// On the networks "tcp", "tcp4" and "tcp6" the result is a *[Conn]. All others are left to package net.
func Dial(network, address string) (net.Conn, error) {
	return new(Dialer).Dial(network, address)
}

// DialTimeout is [Dial] with a timeout, name resolution included.
func DialTimeout(network, address string, timeout time.Duration) (net.Conn, error) {
	return (&Dialer{Timeout: timeout}).Dial(network, address)
}

// DialContext is [Dial] with a context. It fits [net/http.Transport.DialContext].
func DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return new(Dialer).DialContext(ctx, network, address)
}

// DialAddr is [DialContext] on the network "tcp". It fits gRPC's
// WithContextDialer.
func DialAddr(ctx context.Context, address string) (net.Conn, error) {
	return DialContext(ctx, "tcp", address)
}

// Dial connects to address. See the function [Dial].
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialAddr is [Dialer.DialContext] on the network "tcp". It fits gRPC's
// WithContextDialer.
func (d *Dialer) DialAddr(ctx context.Context, address string) (net.Conn, error) {
	return d.DialContext(ctx, "tcp", address)
}

// DialContext connects to address on the first listed provider that reaches
// it. The context bounds the dial and has no effect on the connection.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if !netutil.IsTCP(network) {
		return (&net.Dialer{
			Timeout: d.Timeout, Deadline: d.Deadline, LocalAddr: d.LocalAddr, FallbackDelay: d.FallbackDelay,
			Resolver: d.Resolver, Control: d.Control, ControlContext: d.ControlContext,
		}).DialContext(ctx, network, address)
	}
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}
	if !d.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, d.Deadline)
		defer cancel()
	}

	h := host.FromContext(ctx)
	req, err := d.request(h, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	var conn net.Conn
	err = h.Dialer.Dial(ctx, req, func(c transport.Conn, skipped transport.Failures) {
		conn = newConn(h.Registry, c, skipped, d.KeepAliveConfig)
	})
	return conn, err
}

func (d *Dialer) request(h *host.Host, network, address string) (dial.Request, error) {
	s, err := d.settle(h)
	control := d.ControlContext
	if control == nil {
		control = withoutContext(d.Control)
	}
	return dial.Request{
		Options: s.options(network, control), Providers: s.providers, Device: s.Device,
		Address: address, LocalAddr: d.LocalAddr, FallbackDelay: d.FallbackDelay, Resolver: d.Resolver,
	}, err
}

// A Route is the way that a dial would take.
type Route struct {
	Remote netip.AddrPort // which of the name's addresses
	// Info has no Provider if none of those listed has a route.
	Info
}

// Route tells which provider and device a dial would take, judging by this host's routes.
// Nothing connects, so it cannot tell what the other host serves, and the port may be 0.
func (d *Dialer) Route(ctx context.Context, network, address string) (Route, error) {
	h := host.FromContext(ctx)
	req, err := d.request(h, network, address)
	if err != nil {
		return Route{}, err
	}
	plan, err := h.Dialer.Plan(ctx, req)
	return Route{plan.Remote, Info{Provider: plan.Provider, Device: plan.Device, Skipped: skips(plan.Skipped)}}, err
}
