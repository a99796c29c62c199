package session

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/fabricnet/fabricnet/internal/ep"
)

// An idleSet knows the shared endpoints that have no link, which can be closed
// at no cost but the next dial's time. The zero value is empty.
type idleSet struct {
	mu      sync.Mutex
	members map[*ep.Endpoint]idleEndpoint
	added   uint64
}

type idleEndpoint struct {
	*ep.Endpoint
	peer   netip.Addr
	serial uint64 // The lower it is, the longer the endpoint has been idle.
}

func (s *idleSet) note(e *ep.Endpoint, peer netip.Addr, idle bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !idle {
		delete(s.members, e)
		return
	}
	if s.members == nil {
		s.members = make(map[*ep.Endpoint]idleEndpoint)
	}
	s.added++
	s.members[e] = idleEndpoint{e, peer, s.added}
}

// oldest lists the members but for the newest few, the oldest first.
func (s *idleSet) oldest(but int) []idleEndpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.members) <= but {
		return nil
	}
	all := slices.SortedFunc(maps.Values(s.members), func(a, b idleEndpoint) int { return cmp.Compare(a.serial, b.serial) })
	return all[:len(all)-but]
}

// trim closes all but the newest few, and reports whether it closed any. No
// shard's lock may be held.
func (s *idleSet) trim(keep int) (closed bool) {
	for _, e := range s.oldest(keep) {
		closed = e.close() || closed
	}
	return closed
}

// close reports false if the endpoint has got a link meanwhile.
func (e idleEndpoint) close() bool {
	e.Home().Lock()
	ended := e.EndIfIdle()
	e.Home().FlushAndUnlock()
	if ended {
		e.Shard().DoChores()
	}
	return ended
}
