package session

import (
	"maps"
	"sync"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// A blockedSet remembers the listeners whose further port for control sockets could not be reached, so that
// only one connect in a while pays for finding that out. The zero value is empty.
type blockedSet struct {
	mu    sync.Mutex
	until map[key]progress.Time
}

func (s *blockedSet) add(k key, now progress.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.until == nil {
		s.until = make(map[key]progress.Time)
	}
	maps.DeleteFunc(s.until, func(_ key, until progress.Time) bool { return now >= until })
	s.until[k] = now + blockedMemory
}

func (s *blockedSet) has(k key, now progress.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return now < s.until[k]
}
