package session

import (
	"net/netip"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// AdmitEndpoint implements [ep.V1Gate]. An endpoint is no use while a link would be refused.
func (g *gate) AdmitEndpoint(client netip.AddrPort) (release func(), verdict wire.Kind) {
	link, verdict := g.admitLink(client, portOfV1)
	if verdict != wire.Welcome {
		return nil, verdict
	}
	link.Cancel()
	return func() { g.clients.removeEndpoint(client.Addr()) }, g.admitEndpoint(client.Addr())
}

// AdmitLink implements [ep.V1Gate].
func (g *gate) AdmitLink(client netip.AddrPort) (ep.Place, wire.Kind) {
	return g.admitLink(client, portOfV1)
}
