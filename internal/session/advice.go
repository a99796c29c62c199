package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// An advice is what a dial should do next: fail, connect an endpoint, open a
// link on one, or else wait for another dial's.
type advice struct {
	err error
	// After connect, the dial must report to connected, connectFailed or connectAbandoned.
	connect  bool
	endpoint *dialedEndpoint

	changed <-chan struct{}
	wait    time.Duration // at most
}

// advise is for a dial that began at the given time, and waits for another's
// connect until that is as old as patience.
func (s *session) advise(began progress.Time, patience time.Duration) advice {
	sessions.mu.Lock()
	defer sessions.mu.Unlock()
	now := progress.Now()
	if len(s.endpoints) > 0 {
		e := slices.MinFunc(s.endpoints, func(a, b *dialedEndpoint) int { return cmp.Compare(a.Load(), b.Load()) })
		if e.Load() < ep.BusyLoad || len(s.endpoints) == s.maxEndpoints || s.connecting > 0 || now < s.spreadFrom {
			return advice{endpoint: e}
		}
	} else {
		switch {
		case s.failedAt >= began: // An earlier failure may be older than the listener.
			return advice{err: s.failure}
		case !s.declined && s.awaitsConnect(now, patience):
			return advice{changed: s.changed, wait: s.connectedAt + patience - now}
		}
	}
	s.beginConnect(now)
	return advice{connect: true}
}

// mayConnect is the advice to connect, for a dial whose endpoint is silent.
func (s *session) mayConnect(patience time.Duration) bool {
	sessions.mu.Lock()
	defer sessions.mu.Unlock()
	now := progress.Now()
	if s.awaitsConnect(now, patience) {
		return false
	}
	s.beginConnect(now)
	return true
}

func (s *session) hasEndpoint() bool {
	sessions.mu.Lock()
	defer sessions.mu.Unlock()
	return len(s.endpoints) > 0
}

// awaitsConnect needs sessions.mu, and so does beginConnect.
func (s *session) awaitsConnect(now progress.Time, patience time.Duration) bool {
	return s.connecting > 0 && now < s.connectedAt+patience
}

func (s *session) beginConnect(now progress.Time) {
	s.connecting++
	s.connectedAt = now
}

func (s *session) connected(shared bool) {
	s.endConnect(func() {
		s.declined = !shared
		if !shared {
			s.spreadFrom = progress.Now() + spreadPause
		}
	})
}

func (s *session) connectFailed(began progress.Time, err error) {
	s.endConnect(func() {
		s.failure, s.failedAt = err, max(s.failedAt, began)
		s.spreadFrom = progress.Now() + spreadPause
	})
}

func (s *session) connectAbandoned() {
	s.endConnect(func() { s.spreadFrom = progress.Now() + spreadPause })
}

func (s *session) endConnect(record func()) {
	sessions.mu.Lock()
	defer sessions.mu.Unlock()
	record()
	s.connecting--
	s.announce()
}
