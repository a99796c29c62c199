package session

import (
	"cmp"
	"net/netip"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ep/msg"
	"github.com/fabricnet/fabricnet/internal/ep/rdm"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// An Acceptor takes a listener's connections. Only Health may block.
type Acceptor interface {
	// Reserve takes a place in the backlog, or reports that it is full.
	// Deliver or Release follows.
	Reserve() bool
	Release()
	// Attach makes a link's stream. The link's lock is held.
	Attach(*ep.Link) ep.Stream
	// Deliver queues a connected link, or reports false if the listener has
	// closed. The link's lock is held.
	Deliver(*ep.Link) bool
	// Refused tells why a client was turned away. A link's lock may be held.
	Refused(client netip.AddrPort, why error)
	// Health tells that the provider cannot listen or, with nil, that it can again.
	Health(error)
}

// Limits bound what clients can make a listener hold. Zero means the default.
type Limits struct{ Conns, ConnsPerHost, Endpoints, EndpointsPerHost int }

func (l Limits) orDefaults(p *provider.Provider) Limits {
	or := func(limit, fallback int) int { return cmp.Or(max(limit, 0), fallback) }
	return Limits{
		Conns: or(l.Conns, defaultMaxConns), ConnsPerHost: min(or(l.ConnsPerHost, hostPorts), hostPorts),
		Endpoints: or(l.Endpoints, p.Endpoints.PerListener), EndpointsPerHost: or(l.EndpointsPerHost, p.Endpoints.PerHost),
	}
}

// ListenOptions says where to listen, and for whom.
type ListenOptions struct {
	Addr netip.AddrPort
	// Network is tcp, tcp4 or tcp6. It picks a wildcard's families.
	Network string
	Backlog int
	// Exclusive declines every offer to share an endpoint.
	Exclusive bool
	// Drains, if set, reports whether the dials that have been answered may finish after Close.
	Drains func() bool
	Limits Limits
	// Window is the one that its streams start with.
	Window   int
	Door     *control.Door
	Acceptor Acceptor
}

// A listener is one provider's passive endpoint or socket, and the gate behind it.
type listener struct {
	ep.Listener
	gate *gate
}

// Listen starts to accept connections.
func (set *Set) Listen(p *provider.Provider, o ListenOptions) (ep.Listener, error) {
	if err := p.CheckHost(o.Addr.Addr(), syscall.EADDRNOTAVAIL); err != nil {
		return nil, err
	}
	p.Adapters() // One may have come up.
	if err := p.CheckLocal(o.Addr.Addr()); err != nil {
		return nil, err
	}
	listen := msg.Listen
	switch {
	case p.SharedMemory:
		listen = set.shared.Listen
	case p.Spec.RDM:
		listen = rdm.Listen
	}
	set.turn.beginAt(set.network.Random)
	g := newGate(set, p, o)
	ln, err := listen(p, ep.ListenOptions{Shards: set.shards, Addr: o.Addr, Network: o.Network, Backlog: o.Backlog, Gate: g})
	if err != nil {
		return nil, err
	}
	return listener{ln, g}, nil
}

// Close leaves each endpoint to end with its last link.
func (l listener) Close() error {
	err := l.Listener.Close()
	for _, e := range l.gate.close() {
		e.Home().Lock()
		l.gate.retire(e)
		e.Home().FlushAndUnlock()
		e.Shard().DoChores() // An endpoint that has yet to close may hold the port.
	}
	return err
}
