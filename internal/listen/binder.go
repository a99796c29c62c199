// Package listen binds a listener's providers to one port number, and keeps track of which of them serve.
package listen

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/kernel"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
)

const defaultBacklog = 4096

// A Binder opens the listeners of one host.
type Binder struct {
	System   provider.System
	Kernel   *kernel.Provider
	Registry *metrics.Registry
	Network  control.Network
	// CloseIdle frees the descriptors of endpoints that are kept only for later dials.
	CloseIdle func() bool

	open sync.Map // The keys are the listeners that have not closed.
}

// Open lists the listeners, in no order.
func (b *Binder) Open() (list []*Listener) {
	for l := range b.open.Range {
		list = append(list, l.(*Listener))
	}
	return list
}

// announce takes a listener that the program is about to get.
func (b *Binder) announce(l *Listener) {
	b.open.Store(l, nil)
	l.logStatus()
}

func (b *Binder) forget(l *Listener) { b.open.Delete(l) }

// A Request is a fabricnet.ListenConfig, checked.
type Request struct {
	transport.Options
	Providers []transport.Provider
	// OwnList is set if the program has listed the providers, and not the environment.
	OwnList bool
	Backlog int
	Limits  transport.Limits
	// Drains leaves the connections that have been made by Close to Accept.
	Drains bool
}

// Listen takes one port number on every provider that can serve addr.
func (b *Binder) Listen(ctx context.Context, r Request, addr netip.AddrPort) (*Listener, error) {
	onTCPPort, others := splitByPort(r.Providers)
	// The environment's list serves the process's dialers too, which may need several of these.
	if r.OwnList && len(onTCPPort) > 1 {
		return nil, fmt.Errorf("providers %s and %s in Config.Providers both need the TCP port: a listener can have only one of them",
			onTCPPort[0].Traits().Name, onTCPPort[1].Traits().Name)
	}
	if r.Control != nil {
		return b.listenWithControl(ctx, r, addr, len(onTCPPort) > 0 && transport.IsKernel(onTCPPort[0]))
	}
	// The TCP port opens last and closes first: whoever sees it answer, as a
	// health check does, can count on the fabric too.
	list := append(others, onTCPPort...)
	// The first provider picks a port that is free in its own space only.
	const portPicks = 64
	for pick := 1; ; pick++ {
		l := newListener(b, r, addr, false)
		err := l.open(ctx, list)
		if err == nil {
			err = l.openDoor()
		}
		if err == nil {
			b.announce(l)
			return l, nil
		}
		l.abort()
		if addr.Port() != 0 || !errors.Is(err, syscall.EADDRINUSE) || pick == portPicks {
			return nil, err
		}
	}
}

// listenWithControl opens the TCP socket first, since what the program does to that decides the rest.
func (b *Binder) listenWithControl(ctx context.Context, r Request, addr netip.AddrPort, servesKernel bool) (*Listener, error) {
	ln, steering, err := b.Kernel.Open(ctx, r.Options, addr)
	if err != nil {
		return nil, err
	}
	var only error
	if steering != "" {
		only = provider.Unavailablef("ListenConfig.Control has %s, which only TCP obeys", steering)
	}
	if servesKernel {
		l, err := b.adopt(ctx, r, ln, only)
		if err != nil {
			_ = ln.Close() // The error that matters is the first.
		}
		return l, err
	}
	if err := ln.Close(); err != nil {
		return nil, err
	}
	if only != nil {
		return nil, fmt.Errorf("%w: list the provider kernel", only)
	}
	r.Control = nil
	return b.Listen(ctx, r, addr)
}

// Adopt serves ln as the provider kernel, and adds the listed fabrics on its address.
// It sets r.Network itself. If it fails, ln is left as it was.
func (b *Binder) Adopt(ctx context.Context, r Request, ln *net.TCPListener) (*Listener, error) {
	if kernel.InOtherNamespace(ln) { // The socket's address means another host here.
		return b.adopt(ctx, r, ln, provider.Unavailablef("the adopted socket is in another network namespace"))
	}
	return b.adopt(ctx, r, ln, nil)
}

// adopt adds no fabric if there is a reason to use only the socket.
func (b *Binder) adopt(ctx context.Context, r Request, ln *net.TCPListener, only error) (*Listener, error) {
	addr := netutil.AddrPort(ln.Addr())
	switch {
	case addr.Addr() == netip.IPv4Unspecified():
		r.Network = "tcp4"
	case addr.Addr() == netip.IPv6Unspecified() && kernel.OnlyIPv6(ln):
		r.Network = "tcp6"
	default:
		r.Network = "tcp"
	}
	l := newListener(b, r, addr, true)
	onTCPPort, list := splitByPort(r.Providers)
	for _, p := range slices.DeleteFunc(onTCPPort, transport.IsKernel) {
		l.skip(p, provider.Unavailablef("it needs the TCP port, which the adopted listener has"))
	}
	if only != nil {
		for _, p := range list {
			l.skip(p, only)
		}
		list = nil
	}
	l.door.Share(true) // The socket listens already.
	err := l.open(ctx, list)
	if err == nil {
		err = ln.SetDeadline(time.Time{})
	}
	if err != nil {
		l.abort()
		return nil, err
	}
	l.add(b.Kernel, b.Kernel.Serve(ln, l.optionsFor(b.Kernel)))
	b.announce(l)
	return l, nil
}

// splitByPort returns the providers whose listeners take the kernel's TCP port, and the others.
func splitByPort(list []transport.Provider) (onTCPPort, others []transport.Provider) {
	for _, p := range list {
		if p.Traits().TCPPort {
			onTCPPort = append(onTCPPort, p)
		} else {
			others = append(others, p)
		}
	}
	return onTCPPort, others
}
