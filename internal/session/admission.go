package session

import (
	"net/netip"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// An admission is an [ep.Admission].
type admission struct {
	gate     *gate
	hello    wire.Greeting
	client   netip.AddrPort // the endpoint's own address
	host     netip.Addr     // that its links come from
	terms    control.Terms
	holder   *holder        // whose ticket the hello has named, or nil. Nothing is proved yet.
	adapters []netip.Prefix // of a wildcard listener
	first    place          // A move has none.

	// Welcome sets these.
	local  netip.AddrPort // that its links lead to
	route  wire.Route
	direct bool // Both ends see the same addresses.
	spares []netip.Addr
	claim  *control.Claim // It is nil if the endpoint is to have no control sockets.
}

func (a *admission) moves() bool { return a.hello.Flags&wire.FlagMove != 0 }

func (a *admission) shares() bool { return a.direct && a.hello.Shares() && !a.gate.exclusive }

// makeRoom holds a move to no limit of the listener's, since it leaves that with no more than it had.
func (a *admission) makeRoom() (verdict wire.Kind) {
	client, wish := a.client, portPreferred
	switch {
	case a.moves() && a.holder.moves.Add(1) > maxMoves:
		a.vacate()
		return wire.RefusedHostEndpoints
	case a.moves():
		return wire.Welcome
	case a.holder != nil || client.Port() == 0: // A Unix socket has none.
		client, wish = netip.AddrPortFrom(a.host, 0), portAny
	case a.hello.Flags&wire.FlagNamedPort != 0:
		wish = portNamed
	}
	if a.first, verdict = a.gate.admitLink(client, wish); verdict != wire.Welcome {
		return verdict
	}
	if verdict = a.gate.admitEndpoint(a.host); verdict != wire.Welcome {
		a.first.Cancel()
	}
	return verdict
}

// vacate gives back the room for the endpoint.
func (a *admission) vacate() {
	if a.moves() {
		a.holder.moves.Add(-1)
	} else {
		a.gate.clients.removeEndpoint(a.host)
	}
}

func (a *admission) Welcome(credit int, local netip.AddrPort, route wire.Route) wire.Greeting {
	gate := a.gate
	a.local, a.route = local, wire.RouteOf(a.client.Addr(), local)
	if a.direct = route == a.route; a.holder != nil {
		a.local = a.holder.local
	}
	for _, prefix := range a.adapters {
		if ip := prefix.Addr(); ip != a.local.Addr() && ip.Is4() == local.Addr().Is4() && a.host != a.local.Addr() {
			a.spares = append(a.spares, ip)
		}
	}

	g := wire.Greet(wire.Welcome, credit)
	g.Flags, g.Window = a.terms.Flags(), gate.window
	if a.shares() {
		g.Flags |= wire.FlagShare
	}
	if a.first.remote != a.client {
		g.Port = a.first.remote.Port()
	}
	// Whatever translates the addresses would give the sockets other ports than those that were named.
	if a.terms.Proves || a.direct && !gate.provider.SharedMemory {
		g.Sockets[0], a.claim = a.terms.Port, gate.door.Expect(a.client.Addr(), gate.socketsOf(a.hello), local.Addr())
	}
	return g
}

// answer returns what the listener says to the nonce that has come with its token. It reports false if that had to prove a ticket, and does not.
func (a *admission) answer(token, nonce uint64) (answer uint64, ok bool) {
	if a.holder == nil {
		return nonce, true
	}
	proof, answer := a.holder.ticket.Proofs(a.route, a.hello.Sockets, token)
	return answer, nonce == proof
}

func (a *admission) Connected(e *ep.Endpoint) { serve(e, a) }

func (a *admission) Cancel() {
	if a.claim != nil {
		a.claim.Cancel()
	}
	if !a.moves() {
		a.first.Cancel()
	}
	a.vacate()
}
