// Package session opens and accepts links on whichever kind of endpoint a
// provider has. Each provider must have passed [provider.Provider.Check].
package session

import (
	"context"
	"net/netip"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ep/msg"
	"github.com/fabricnet/fabricnet/internal/ep/rdm"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// Dial connects to the listener at remote. The local address may be unset.
func Dial(ctx context.Context, p *provider.Provider, local, remote netip.AddrPort, attach ep.Attach) (*ep.Link, error) {
	if p.Spec.RDM {
		return rdm.Dial(ctx, p, local, remote, attach)
	}
	return msg.Dial(ctx, p, local, remote, attach)
}

// Listen starts to accept connections.
func Listen(p *provider.Provider, o ep.ListenOptions) (ep.Listener, error) {
	if err := p.CheckHost(o.Addr.Addr(), syscall.EADDRNOTAVAIL); err != nil {
		return nil, err
	}
	if p.Spec.RDM {
		return rdm.Listen(p, o)
	}
	return msg.Listen(p, o)
}
