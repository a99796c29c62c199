package session

import (
	"slices"
	"sync"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/ep/shm"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// A Set is the sessions of one host, and the endpoints that it keeps for later dials.
// Any goroutine may call its methods.
type Set struct {
	shards  *progress.Set
	shared  shm.Connector
	network control.Network
	inUse   func() bool
	blocked blockedSet
	// turn picks the next port for a client. All listeners share it, so that their clients' addresses differ.
	turn *portTurn

	mu    sync.Mutex // The mutex also guards every session's state.
	byKey map[key]*session
	idle  []providerIdle
}

// Each provider has a limit of its own on idle endpoints.
type providerIdle struct {
	provider  *provider.Provider
	endpoints *idleSet
}

// NewSet returns a set without sessions. inUse reports whether the host has a connection on any provider.
func NewSet(shards *progress.Set, shared shm.System, network control.Network, inUse func() bool) *Set {
	return &Set{shards: shards, shared: shm.NewConnector(shared), network: network, inUse: inUse, turn: new(portTurn), byKey: make(map[key]*session)}
}

// join returns the session for a dial, which must leave it in the end.
func (set *Set) join(k key) *session {
	set.mu.Lock()
	defer set.mu.Unlock()
	s := set.byKey[k]
	if s == nil {
		s = newSession(set, k)
		set.byKey[k] = s
	}
	s.addDial()
	return s
}

// forget drops a session that is no longer used. It needs set.mu.
func (set *Set) forget(s *session) {
	if set.byKey[s.key] == s {
		delete(set.byKey, s.key)
	}
}

// idleOn returns the dialed endpoints of p that have no link.
func (set *Set) idleOn(p *provider.Provider) *idleSet {
	set.mu.Lock()
	defer set.mu.Unlock()
	i := slices.IndexFunc(set.idle, func(idle providerIdle) bool { return idle.provider == p })
	if i < 0 {
		i, set.idle = len(set.idle), append(set.idle, providerIdle{p, new(idleSet)})
	}
	return set.idle[i].endpoints
}

// CloseIdle closes the endpoints that the host keeps only for later dials
// of its own, and the empty shards. It reports whether there were any.
func (set *Set) CloseIdle() (closed bool) {
	set.mu.Lock()
	all := set.idle // The list is only ever appended to.
	set.mu.Unlock()
	for _, idle := range all {
		closed = idle.endpoints.trim(0) || closed
	}
	return set.shards.RetireEmpty() || closed
}
