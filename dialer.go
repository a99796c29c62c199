package fabricnet

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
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
	// before it tries the next beside it. As in [net.Dialer], it is also the wait
	// before the other IP version is tried. A dial with a timeout or a deadline
	// waits no longer than an equal share of the time that is left.
	//
	// Zero means 1 s of silence from a provider and 300 ms from an IP version, or
	// 10 s in all if the time goes on loading libfabric or opening endpoints. If it
	// is negative, the next is tried only when one has failed.
	FallbackDelay time.Duration

	// Resolver looks up names. Nil means net.DefaultResolver.
	Resolver *net.Resolver
}

// Dial connects to address as [net.Dial] does, on the first listed provider that reaches it.
// The network must be "tcp", "tcp4" or "tcp6". The result is a *[Conn].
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

	ctx, trace := takeConnectTrace(ctx, network)
	route, err := d.route(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	route.trace = trace
	c, err := route.dial(ctx)
	if err != nil {
		if ctx.Err() != nil {
			err = contextError{ctx.Err()}
		}
		trace.end(nil, err)
		return nil, &net.OpError{Op: "dial", Net: network, Source: d.LocalAddr, Addr: tcpAddr(route.remotes[0]), Err: err}
	}
	trace.end(c, nil)
	c.network = network
	c.list()
	dials.add(c.info.Provider, "")
	log(d.Logger, slog.LevelDebug, "connected", "provider", c.info.Provider, "local", c.local, "remote", c.remote)
	return c, nil
}

// A route is a dial's arguments, checked and resolved.
type route struct {
	cfg       Config
	providers []carrier
	absent    []error        // for each provider, why it is known not to reach any of remotes, or nil
	local     netip.AddrPort // its address or its port may be unset
	remotes   []netip.AddrPort
	delay     time.Duration // Dialer.FallbackDelay
	trace     *connectTrace // It may be nil.
	// namespace is the caller's network namespace, if that is not the process's
	// and the dial has a choice to make.
	namespace string
}

func (d *Dialer) route(ctx context.Context, network, address string) (*route, error) {
	cfg, providers, err := d.settings()
	if err != nil {
		return nil, err
	}
	remotes, err := resolve(ctx, cmp.Or(d.Resolver, net.DefaultResolver), network, address)
	if err != nil {
		return nil, err
	}
	if address == "" {
		return nil, errors.New("missing address")
	}
	r := &route{cfg: cfg, providers: kernelAfterItsPort(providers), delay: d.FallbackDelay}
	if d.LocalAddr != nil {
		local, ok := d.LocalAddr.(*net.TCPAddr)
		if !ok {
			return nil, &net.AddrError{Err: "mismatched local address type", Addr: d.LocalAddr.String()}
		}
		if local != nil && (local.Port < 0 || local.Port > math.MaxUint16) {
			return nil, &net.AddrError{Err: "invalid port", Addr: local.String()}
		}
		r.local = netutil.AddrPort(local)
		if r.local.Addr().IsUnspecified() {
			r.local = netip.AddrPortFrom(netip.Addr{}, r.local.Port())
		}
	}
	for _, remote := range remotes {
		for _, ip := range dialTargets(network, r.local.Addr(), remote.Addr()) {
			if !r.local.Addr().IsValid() || r.local.Addr().Is4() == ip.Is4() {
				r.remotes = append(r.remotes, netip.AddrPortFrom(ip, remote.Port()))
			}
		}
	}
	if len(r.remotes) == 0 {
		return nil, &net.AddrError{Err: "no suitable address found", Addr: d.LocalAddr.String()}
	}
	if r.findAbsent() != 1 || len(r.remotes) > 1 {
		r.namespace = provider.ForeignNamespace()
	}
	return r, nil
}

// kernelAfterItsPort moves kernel behind the fabrics that listen on the TCP port. It would
// connect to their listeners too, and get a connection that carries nothing.
func kernelAfterItsPort(list []carrier) []carrier {
	at := slices.IndexFunc(list, isKernel)
	for i := len(list) - 1; at >= 0 && i > at; i-- {
		if list[i].usesTCPPort() {
			return slices.Concat(list[:at], list[at+1:i+1], list[at:at+1], list[i+1:])
		}
	}
	return list
}

// dialTargets turns an unspecified address into the local system's.
func dialTargets(network string, local, ip netip.Addr) []netip.Addr {
	loopback4 := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	switch {
	case !ip.IsUnspecified():
		return []netip.Addr{ip}
	case network == "tcp6", network == "tcp" && local.Is6():
		return []netip.Addr{netip.IPv6Loopback()}
	case ip.Is4():
		return []netip.Addr{loopback4}
	default:
		return []netip.Addr{netip.IPv6Loopback(), loopback4}
	}
}
