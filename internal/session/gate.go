package session

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// A gate is the [ep.Gate] of one provider of one listener.
type gate struct {
	Acceptor
	set       *Set
	onlyIPv6  bool
	exclusive bool
	drains    bool
	clients   *clients
	idle      idleSet

	mu      sync.Mutex
	shared  map[*ep.Endpoint]int // The map numbers them in order, and is nil once the listener has closed.
	tracked int
}

func newGate(set *Set, p *provider.Provider, o ListenOptions) *gate {
	return &gate{
		Acceptor: o.Acceptor, set: set, onlyIPv6: o.Network == "tcp6", exclusive: o.Exclusive, drains: o.Drains,
		clients: newClients(o.Limits.orDefaults(p)), shared: make(map[*ep.Endpoint]int),
	}
}

// track reports false if the listener has closed.
func (g *gate) track(e *ep.Endpoint) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.shared != nil {
		g.tracked++
		g.shared[e] = g.tracked
	}
	return g.shared != nil
}

func (g *gate) untrack(e *ep.Endpoint) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.shared, e)
}

// close returns the shared endpoints, oldest first.
func (g *gate) close() []*ep.Endpoint {
	g.mu.Lock()
	defer g.mu.Unlock()
	shared := slices.SortedFunc(maps.Keys(g.shared), func(a, b *ep.Endpoint) int { return cmp.Compare(g.shared[a], g.shared[b]) })
	g.shared = nil
	return shared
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
