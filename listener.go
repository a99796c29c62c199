package fabricnet

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/listen"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// ListenConfig holds options for listening. The zero value is ready to use.
type ListenConfig struct {
	Config

	// Backlog is the most fabric connections that wait for Accept. Further
	// dials wait, as on TCP. The default is 4096.
	Backlog int

	// MaxConns and MaxConnsPerHost are the most connections that each fabric
	// provider has open at once, in all and from one IP address. Further dials
	// go on to their next provider, and kernel has no limit. The defaults are 1,048,576, and the 64,512 that ports allow.
	MaxConns, MaxConnsPerHost int

	// MaxEndpoints and MaxEndpointsPerHost bound in the same way the endpoints
	// that carry those connections. The defaults are 65,536 and 32,768 on verbs
	// and tcp, 4,096 for both on shm, and 256 and 32 on ofi_rxm, ofi_rxd, efa and cxi,
	// whose endpoints can take tens of megabytes.
	MaxEndpoints, MaxEndpointsPerHost int

	// KeepAliveConfig takes the place of KeepAlive if its Enable is set, as in [net.ListenConfig].
	KeepAliveConfig net.KeepAliveConfig

	// Control is that of [net.ListenConfig], and gets the TCP socket. If it binds that to an interface or marks
	// it, the listener keeps to TCP. Of several that share a port by SO_REUSEPORT, one serves the fabrics at a time.
	Control func(network, address string, c syscall.RawConn) error
}

// Listen announces on a local address, as [net.Listen] does, on every listed
// provider that can serve it. On the networks "tcp", "tcp4" and "tcp6" the
// result is a *[Listener]. All others are left to package net.
func Listen(network, address string) (net.Listener, error) {
	return new(ListenConfig).Listen(context.Background(), network, address)
}

// Listen announces on a local address. See the function [Listen]. The context
// bounds the call and has no effect on the listener.
func (lc *ListenConfig) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	if !netutil.IsTCP(network) {
		return (&net.ListenConfig{Control: lc.Control}).Listen(ctx, network, address)
	}
	addrs, err := netutil.Resolve(ctx, net.DefaultResolver, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	// Package net listens on a name's first IPv4 address if it has one.
	addr := addrs[max(0, slices.IndexFunc(addrs, func(a netip.AddrPort) bool { return a.Addr().Is4() }))]
	return lc.open(ctx, network, netutil.TCPAddr(addr), func(b *listen.Binder, r listen.Request) (*listen.Listener, error) {
		return b.Listen(ctx, r, addr)
	})
}

// Adopt takes a *[net.TCPListener] that the program already has, from systemd, from
// a parent process or with SO_REUSEPORT. It serves that as the provider kernel,
// listed or not, and adds the listed fabrics on its address. It skips those that
// need the TCP port themselves, or a right to it that the process lacks, and all of
// them if ln is in another network namespace. The result is a *[Listener], which has
// no deadline and whose Close closes ln. If Adopt fails, ln is left as it was.
//
// It is made for replacing a server without a failed request. Where the predecessor
// still holds a fabric's port, Adopt returns at once, and the listener binds that
// port as soon as it is free; [Listener.Info] tells. And after Close, Accept goes on
// to return the clients that had connected by then, and only then [net.ErrClosed].
// Those that it has not taken after two seconds are reset. TCP clients in the kernel's
// own queue survive only if another process has the socket too.
func (lc *ListenConfig) Adopt(ctx context.Context, ln net.Listener) (net.Listener, error) {
	tcp, ok := ln.(*net.TCPListener)
	if !ok || tcp == nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: fmt.Errorf("cannot adopt a %T: it has to be a *net.TCPListener", ln)}
	}
	return lc.open(ctx, "tcp", ln.Addr(), func(b *listen.Binder, r listen.Request) (*listen.Listener, error) {
		r.Drains = true
		return b.Adopt(ctx, r, tcp)
	})
}

// open checks the settings, and has bind do the rest. addr is for the error.
func (lc *ListenConfig) open(ctx context.Context, network string, addr net.Addr,
	bind func(*listen.Binder, listen.Request) (*listen.Listener, error),
) (net.Listener, error) {
	h := host.FromContext(ctx)
	s, err := lc.settle(h)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: addr, Err: err}
	}
	bound, err := bind(h.Binder, listen.Request{
		Options: s.options(network, withoutContext(lc.Control)), Providers: s.providers, OwnList: s.ownList, Backlog: lc.Backlog,
		Limits: transport.Limits{Conns: lc.MaxConns, ConnsPerHost: lc.MaxConnsPerHost, Endpoints: lc.MaxEndpoints, EndpointsPerHost: lc.MaxEndpointsPerHost},
	})
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: addr, Err: err}
	}
	l := &Listener{bound, h.Registry, lc.KeepAliveConfig, netutil.NewHandle(bound)}
	runtime.AddCleanup(l, func(bound *listen.Listener) { go bound.Close() }, bound) //nolint:errcheck // Nobody is left to tell.
	return l, nil
}

// Listener accepts connections from all of its providers. It behaves as
// [net.TCPListener] does, and many goroutines may call its methods at once.
type Listener struct {
	// The providers' goroutines refer only to bound, so a Listener that its program has dropped can be reclaimed.
	bound     *listen.Listener
	registry  *metrics.Registry
	keepAlive net.KeepAliveConfig
	listenerHandle
}

type listenerHandle = netutil.Handle[*listen.Listener]

var _ net.Listener = (*Listener)(nil)

func (l *Listener) ok() bool { return l != nil && l.bound != nil }

func (l *Listener) wrap(op string, err error) error {
	runtime.KeepAlive(l)
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: l.bound.Network(), Addr: l.bound.Addr(), Err: err}
}

// Accept waits for the next connection, a *[Conn]. A client's failed
// handshake is never reported here.
func (l *Listener) Accept() (net.Conn, error) {
	if !l.ok() {
		return nil, syscall.EINVAL
	}
	var conn net.Conn
	err := l.bound.Accept(func(c transport.Conn) { conn = newConn(l.registry, c, nil, l.keepAlive) })
	return conn, l.wrap("accept", err)
}

// Close stops listening, ends blocked Accept calls and resets the connections
// that were waiting for one. Accepted connections are not affected.
// A listener from [ListenConfig.Adopt] leaves the waiting ones to Accept.
func (l *Listener) Close() error {
	if !l.ok() {
		return syscall.EINVAL
	}
	return l.wrap("close", l.bound.Close())
}

// Addr returns the listening address, a *[net.TCPAddr]. Do not modify it.
func (l *Listener) Addr() net.Addr {
	if !l.ok() {
		return nil
	}
	return l.bound.Addr()
}

// SetDeadline sets the deadline for blocked and future Accept calls.
// The zero time means none.
func (l *Listener) SetDeadline(t time.Time) error {
	if !l.ok() {
		return syscall.EINVAL
	}
	return l.wrap("set", l.bound.SetDeadline(t))
}

// Info reports which providers are serving now, and why the others are not.
func (l *Listener) Info() ListenerInfo {
	if !l.ok() {
		return ListenerInfo{}
	}
	return newListenerInfo(l.bound)
}
