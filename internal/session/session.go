// Package session decides which endpoint each link takes, and opens and accepts
// links on the endpoints that are shared.
//
// A session is the endpoints that lead from one host to one listener. It is
// only a cache: whenever it cannot serve a dial, the dial connects afresh.
//
// Each provider must have passed [provider.Provider.Check]. The package's locks
// are taken after a shard's, and never before.
package session

import (
	"net/netip"
	"slices"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A key says which dials reach the same listener in the same way.
type key struct {
	provider *provider.Provider
	local    netip.Addr // It may be unset.
	remote   netip.AddrPort
	// An exclusive session only looks whether the listener can be reached.
	exclusive bool
}

// A session lasts while it has an endpoint, a dial or a connect.
type session struct {
	key
	set *Set
	// turns bounds the links in handshake, each of which has a place in the backlog.
	turns        chan struct{}
	maxEndpoints int

	// set.mu guards the rest.
	dials     int                    // and connects
	endpoints []*dialedEndpoint      // They take further links. The oldest is first.
	failedAt  map[path]progress.Time // for each way whose last connect has failed

	connects    []*connect    // The oldest is first.
	connectedAt progress.Time // when the last has succeeded
	silentAt    progress.Time // when a dial last gave up on an endpoint
	// declined is set if the last endpoint was not shared, so that waiting for
	// another dial's is no use.
	declined bool
	// failure is why the last connect failed, and failureBegan when that began.
	failure      error
	failureBegan progress.Time
	// changed is closed and replaced at each update.
	changed chan struct{}
}

func newSession(set *Set, k key) *session {
	return &session{
		key: k, set: set, turns: make(chan struct{}, wire.MaxOpening), changed: make(chan struct{}),
		// Only half of the cores can poll at once.
		maxEndpoints: max(min(k.provider.Endpoints.PerSession, set.shards.Procs()/2), 1),
	}
}

// addDial needs set.mu.
func (s *session) addDial() { s.dials++ }

func (s *session) leave() {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	s.dials--
	s.dropIfUnused()
}

// dropIfUnused needs set.mu.
func (s *session) dropIfUnused() {
	if s.dials == 0 && len(s.endpoints) == 0 {
		s.set.forget(s)
	}
}

// update makes a change, and wakes the dials that wait for an endpoint.
func (s *session) update(change func()) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// add offers an endpoint to later dials. Its lock is held.
func (s *session) add(d *dialedEndpoint) {
	d.OnClose(func() { s.remove(d) })
	s.update(func() {
		s.endpoints = append(s.endpoints, d)
		if len(s.endpoints) > s.mostEndpoints(d) { // The oldest then ends for want of links.
			s.endpoints = slices.Delete(s.endpoints, 0, 1)
		}
	})
}

func (s *session) remove(d *dialedEndpoint) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	s.endpoints = slices.DeleteFunc(s.endpoints, func(other *dialedEndpoint) bool { return other == d })
	s.dropIfUnused()
}
