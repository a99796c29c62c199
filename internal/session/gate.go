package session

import (
	"cmp"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A gate is the [ep.Gate] of one provider of one listener.
type gate struct {
	Acceptor
	set       *Set
	provider  *provider.Provider
	door      *control.Door
	window    int
	onlyIPv6  bool
	exclusive bool
	drains    func() bool
	wildcard  bool
	clients   *clients
	idle      idleSet

	mu      sync.Mutex
	open    map[*ep.Endpoint]int // The map numbers them in order, and is nil once the listener has closed.
	tracked int
	tickets map[uint32]*holder
}

func newGate(set *Set, p *provider.Provider, o ListenOptions) *gate {
	return &gate{
		Acceptor: o.Acceptor, set: set, provider: p, door: o.Door, window: o.Window,
		onlyIPv6: o.Network == "tcp6", exclusive: o.Exclusive, drains: o.Drains, wildcard: o.Addr.Addr().IsUnspecified(),
		clients: newClients(o.Limits.orDefaults(p), set.turn), open: make(map[*ep.Endpoint]int), tickets: make(map[uint32]*holder),
	}
}

// Door implements [ep.Gate].
func (g *gate) Door() *control.Door { return g.door }

// track reports false if the listener has closed.
func (g *gate) track(e *ep.Endpoint) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open != nil {
		g.tracked++
		g.open[e] = g.tracked
	}
	return g.open != nil
}

func (g *gate) untrack(e *ep.Endpoint) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, e)
}

// issue returns a ticket that finds its holder until revoke is called.
func (g *gate) issue(h *holder) wire.Ticket {
	random := g.set.network.Random
	binary.LittleEndian.PutUint64(h.ticket.Key[:], random())
	binary.LittleEndian.PutUint64(h.ticket.Key[8:], random())
	g.mu.Lock()
	defer g.mu.Unlock()
	for h.ticket.ID == 0 || g.tickets[h.ticket.ID] != nil {
		h.ticket.ID = uint32(random())
	}
	g.tickets[h.ticket.ID] = h
	return h.ticket
}

func (g *gate) revoke(t wire.Ticket) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.tickets, t.ID)
}

// holderOf returns nil if no endpoint has the ticket.
func (g *gate) holderOf(id uint32) *holder {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.tickets[id]
}

// A holder is an endpoint that has a ticket, and the addresses of its links. Only moves ever changes.
type holder struct {
	*ep.Endpoint
	ticket wire.Ticket
	host   netip.Addr
	local  netip.AddrPort
	moves  atomic.Int32 // that are in handshake
}

// close returns the endpoints, oldest first.
func (g *gate) close() []*ep.Endpoint {
	g.mu.Lock()
	defer g.mu.Unlock()
	open := slices.SortedFunc(maps.Keys(g.open), func(a, b *ep.Endpoint) int { return cmp.Compare(g.open[a], g.open[b]) })
	g.open = nil
	return open
}

// retire follows the listener's closing. It needs e's lock.
func (g *gate) retire(e *ep.Endpoint) {
	e.Retire()
	if g.drains == nil || !g.drains() {
		e.DropOpening()
	}
}

// CloseIdle implements [ep.Gate].
func (g *gate) CloseIdle() bool {
	accepted, dialed := g.idle.trim(0), g.set.CloseIdle()
	return accepted || dialed
}
