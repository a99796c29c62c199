package session

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/provider"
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
	drains    bool
	clients   *clients
	idle      idleSet

	mu      sync.Mutex
	open    map[*ep.Endpoint]int // The map numbers them in order, and is nil once the listener has closed.
	tracked int
}

func newGate(set *Set, p *provider.Provider, o ListenOptions) *gate {
	return &gate{
		Acceptor: o.Acceptor, set: set, provider: p, door: o.Door, window: o.Window,
		onlyIPv6: o.Network == "tcp6", exclusive: o.Exclusive, drains: o.Drains,
		clients: newClients(o.Limits.orDefaults(p)), open: make(map[*ep.Endpoint]int),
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
	if !g.drains {
		e.DropOpening()
	}
}

// CloseIdle implements [ep.Gate].
func (g *gate) CloseIdle() bool {
	accepted, dialed := g.idle.trim(0), g.set.CloseIdle()
	return accepted || dialed
}
