package session

import (
	"maps"
	"sync"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// A barredSet remembers the listeners whose control sockets could not be reached, so that
// only one dial in a while pays for finding that out. The zero value is empty.
type barredSet struct {
	mu      sync.Mutex
	entries map[key]barring
}

type barring struct {
	why   error // It is nil if the endpoint can do without the sockets.
	until progress.Time
}

func (s *barredSet) add(k key, why error, now progress.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries = make(map[key]barring)
	}
	maps.DeleteFunc(s.entries, func(_ key, b barring) bool { return now >= b.until })
	s.entries[k] = barring{why, now + barredMemory}
}

func (s *barredSet) find(k key, now progress.Time) (barred bool, why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.entries[k]; now < b.until {
		return true, b.why
	}
	return false, nil
}
