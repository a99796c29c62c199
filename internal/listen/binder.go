// Package listen binds a listener's providers to one port number, and keeps track of which of them serve.
package listen

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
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
}

// A Request is a fabricnet.ListenConfig, checked.
type Request struct {
	transport.Options
	Providers []transport.Provider
	// OwnList is set if the program has listed the providers, and not the environment.
	OwnList bool
	Backlog int
	Limits  transport.Limits
}

// Listen takes one port number on every provider that can serve addr.
func (b *Binder) Listen(ctx context.Context, r Request, addr netip.AddrPort) (*Listener, error) {
	onTCPPort, others := splitByPort(r.Providers)
	// The environment's list serves the process's dialers too, which may need several of these.
	if r.OwnList && len(onTCPPort) > 1 {
		return nil, fmt.Errorf("providers %s and %s in Config.Providers both need the TCP port: a listener can have only one of them",
			onTCPPort[0].Traits().Name, onTCPPort[1].Traits().Name)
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
			l.announce()
			return l, nil
		}
		l.abort()
		if addr.Port() != 0 || !errors.Is(err, syscall.EADDRINUSE) || pick == portPicks {
			return nil, err
		}
	}
}

// Adopt serves ln as the provider kernel, and adds the listed fabrics on its address.
// It sets r.Network itself. If it fails, ln is left as it was.
func (b *Binder) Adopt(ctx context.Context, r Request, ln *net.TCPListener) (*Listener, error) {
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
	if kernel.InOtherNamespace(ln) { // The socket's address means another host here.
		for _, p := range list {
			l.skip(p, provider.Unavailablef("the adopted socket is in another network namespace"))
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
	l.announce()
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
