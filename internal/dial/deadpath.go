package dial

import (
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"time"
)

// deadPathMemory is how long a provider that stayed silent goes last.
const deadPathMemory = 10 * time.Second

// A path is what the dials that would meet the same silence have in common.
type path struct {
	provider  string
	device    string
	namespace string
	local     netip.Addr
	remote    netip.AddrPort // without a port, if all listeners of a host are behind one link.
}

// A deadPathSet remembers paths that stayed silent, so that only the first of
// many dials waits for each.
type deadPathSet struct {
	mu      sync.Mutex
	paths   map[path]deadPath
	sweepAt time.Time
}

type deadPath struct {
	silence silenceError
	until   time.Time
}

// check returns an error if a dial that would wait for patience should try p last.
// A dial that had far less patience proves nothing, so one that was in a hurry
// cannot send all others to a slower provider.
func (s *deadPathSet) check(p path, patience time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	dead, ok := s.paths[p]
	if !ok || time.Now().After(dead.until) || time.Duration(dead.silence) < patience/2 {
		return nil
	}
	return lateError(fmt.Sprintf("passed over for %v after %v", deadPathMemory, dead.silence))
}

func (s *deadPathSet) add(p path, silence silenceError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.paths == nil {
		s.paths = make(map[path]deadPath)
	}
	now := time.Now()
	if now.After(s.sweepAt) { // A sweep at each call would be costly with thousands of hosts.
		maps.DeleteFunc(s.paths, func(_ path, dead deadPath) bool { return now.After(dead.until) })
		s.sweepAt = now.Add(deadPathMemory)
	}
	s.paths[p] = deadPath{silence, now.Add(deadPathMemory)}
}

func (s *deadPathSet) remove(p path) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.paths, p)
}
