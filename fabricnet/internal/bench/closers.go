package bench

import (
	"io"
	"slices"
	"sync"
)

// A closerSet closes a trial's connections together, which ends blocked calls
// without the cost of deadlines in the timed loops.
type closerSet struct {
	mu     sync.Mutex
	held   []io.Closer
	closed bool
}

func (s *closerSet) add(c io.Closer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		_ = c.Close()
		return
	}
	s.held = append(s.held, c)
}

// release closes c and forgets it, so that a trial of many short connections
// does not grow the heap. Those are found near the end.
func (s *closerSet) release(c io.Closer) {
	_ = c.Close() // The set may have closed it already.
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, held := range slices.Backward(s.held) {
		if held == c {
			s.held = slices.Delete(s.held, i, i+1)
			return
		}
	}
}

func (s *closerSet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A client is added after its connection, and must end before it.
	for _, c := range slices.Backward(s.held) {
		_ = c.Close() // Some workloads close their own.
	}
	s.held, s.closed = nil, true
}
