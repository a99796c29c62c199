// Package kernel is the provider that uses Go's own TCP. It needs no libfabric, and
// talks to any TCP program.
package kernel

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A Provider is the [transport.Provider] kernel, on one host.
type Provider struct {
	sockets Sockets
	system  provider.System
	traffic traffic
}

// New returns the provider that makes its connections with sockets.
func New(sockets Sockets, system provider.System) *Provider {
	return &Provider{sockets: sockets, system: system}
}

// Traits implements [transport.Provider].
func (*Provider) Traits() transport.Traits {
	return transport.Traits{Name: transport.Kernel, TCPPort: true, CrossesLinks: true}
}

// RuleOut implements [transport.Provider]. Every host has TCP, for every address.
func (*Provider) RuleOut(netip.Addr, syscall.Errno) error { return nil }

// Check implements [transport.Provider].
func (*Provider) Check(context.Context) error { return nil }

// Absence implements [transport.Provider].
func (*Provider) Absence() error { return nil }

// Reach implements [transport.Provider].
func (p *Provider) Reach(_ context.Context, remote netip.AddrPort) (device string, err error) {
	_, err = p.system.Source(netip.Addr{}, remote)
	return "", netutil.Cause(err)
}

// Dial implements [transport.Provider].
func (p *Provider) Dial(ctx context.Context, o transport.DialOptions) (transport.Conn, error) {
	d := net.Dialer{KeepAliveConfig: keepAlive(o.KeepAlive), KeepAlive: o.KeepAlive, ControlContext: o.Control}
	if o.Local.IsValid() {
		d.LocalAddr = netutil.TCPAddr(o.Local)
	}
	socket, err := p.connect(ctx, &d, o.Remote, o.Wins)
	if err != nil {
		return nil, netutil.Cause(err)
	}
	return newConn(socket, &o.Options, &p.traffic), nil
}

// connect leaves the server no connection if the dial has lost a race. See [transport.DialOptions] for wins.
func (p *Provider) connect(ctx context.Context, d *net.Dialer, remote netip.AddrPort, wins func() bool) (Socket, error) {
	if wins == nil {
		return p.sockets.Dial(ctx, d, remote)
	}
	programs, release := d.ControlContext, func(syscall.Conn) {}
	d.ControlContext = func(ctx context.Context, network, address string, c syscall.RawConn) (err error) {
		if programs != nil {
			err = programs(ctx, network, address, c)
		}
		release = holdHandshake(c)
		return err
	}
	socket, err := p.sockets.Dial(ctx, d, remote)
	if err != nil {
		return nil, err
	}
	if !wins() {
		_ = socket.Close() // Nobody has seen the connection.
		return nil, netutil.ContextError{Err: context.Canceled}
	}
	release(socket)
	return socket, nil
}

var errVetted = errors.New("the socket was only for the Control function")

// Vet calls o.Control on a socket that never connects. It returns that function's error, or the result of steeringOf.
func (p *Provider) Vet(ctx context.Context, o transport.DialOptions) (steering string, err error) {
	control := o.Control
	o.Control = func(ctx context.Context, network, address string, c syscall.RawConn) error {
		if err := control(ctx, network, address, c); err != nil {
			return err
		}
		steering = steeringOf(c, true)
		return errVetted
	}
	if _, err := p.Dial(ctx, o); !errors.Is(err, errVetted) {
		return "", err
	}
	return steering, nil
}

// Listen implements [transport.Provider].
func (p *Provider) Listen(ctx context.Context, o transport.ListenOptions) (transport.Listener, error) {
	lc := net.ListenConfig{KeepAliveConfig: keepAlive(o.KeepAlive), KeepAlive: o.KeepAlive}
	ln, err := p.sockets.Listen(ctx, &lc, o.Network, o.Addr)
	if err != nil {
		return nil, netutil.Cause(err)
	}
	return p.Serve(ln, o), nil
}

// Open returns a socket for Serve on which o.Control has been called, and the result of steeringOf.
func (p *Provider) Open(ctx context.Context, o transport.Options, addr netip.AddrPort) (_ *net.TCPListener, steering string, _ error) {
	lc := net.ListenConfig{Control: func(network, address string, c syscall.RawConn) error {
		err := o.Control(ctx, network, address, c)
		steering = steeringOf(c, false)
		return err
	}}
	ln, err := p.sockets.Listen(ctx, &lc, o.Network, addr)
	if err != nil {
		return nil, "", netutil.Cause(err)
	}
	return ln.(*net.TCPListener), steering, nil
}

// Serve is Listen for a socket that listens already, and whose connections are [Socket]s.
func (p *Provider) Serve(ln net.Listener, o transport.ListenOptions) transport.Listener {
	l := &listener{ln: ln}
	o.Door.Share(true)
	plain := func(c net.Conn, suspicion control.Suspicion) transport.Conn {
		socket := c.(Socket)
		if suspicion != nil {
			socket = suspect{socket, suspicion}
		}
		if o.Adopted && o.KeepAlive != 0 { // An adopted listener has given the socket settings of its own.
			_ = socket.SetKeepAliveConfig(keepAlive(o.KeepAlive)) // Package net ignores that error too.
		}
		return newConn(socket, &o.Options, &p.traffic)
	}
	o.Queue.Feed(func() (transport.Conn, error) {
		for {
			c, err := ln.Accept()
			switch {
			case err != nil && l.closed.Load(): // If the program has closed an adopted socket itself, Accept has to say so.
				return nil, io.EOF
			case err != nil:
				return nil, netutil.Cause(err)
			case !o.Door.Take(c, func(s control.Suspicion) { o.Queue.Add(plain(c, s)) }):
				return plain(c, nil), nil
			}
		}
	})
	return l
}

// Traffic returns the bytes that the provider's connections have read and written.
func (p *Provider) Traffic() (read, written int64) { return p.traffic.totals() }

func keepAlive(interval time.Duration) net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: interval >= 0, Idle: interval, Interval: interval}
}

type listener struct {
	ln     net.Listener
	closed atomic.Bool
}

func (l *listener) Addr() netip.AddrPort { return netutil.AddrPort(l.ln.Addr()) }

func (l *listener) Socket() *net.TCPListener { return l.ln.(*net.TCPListener) }

func (l *listener) Close() error {
	l.closed.Store(true)
	return netutil.Cause(l.ln.Close())
}
