package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// An advice is what a dial should do next. Exactly one of err, connect, changed
// and endpoint is set, except that a dial may connect beside a busy endpoint.
type advice struct {
	err error
	// After connect, the dial must report to connected, connectFailed or connectAbandoned.
	connect  bool
	way      way
	endpoint *dialedEndpoint
	// changed is for waiting for another dial's connect.
	changed <-chan struct{}
	// pause is what that connect waits for, unless it is a silent listener.
	pause string
}

// advise is for a dial that began at the given time, and waits for another's
// connect until that is as old as patience.
func (s *session) advise(began progress.Time, patience time.Duration) advice {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	now := s.set.shards.Now()
	if len(s.endpoints) > 0 {
		a := advice{endpoint: slices.MinFunc(s.endpoints, func(a, b *dialedEndpoint) int { return cmp.Compare(a.burden(), b.burden()) })}
		e := a.endpoint
		busy := e.Load() >= ep.BusyLoad || e.Load() > 0 && s.provider.Endpoints.SpreadsFirst
		if busy && !e.Lost() && s.connecting+s.answered == 0 && s.connectBegan < began {
			if a.way, a.connect = s.wayToSpread(now); a.connect {
				s.beginConnect(now)
			}
		}
		return a
	}
	switch {
	case s.failureBegan >= began: // An earlier failure may be older than the listener.
		return advice{err: s.failure}
	case !s.declined && s.awaitsConnect(now, patience):
		return advice{changed: s.changed, pause: s.pause()}
	}
	s.beginConnect(now)
	return advice{connect: true}
}

// mayConnect is the advice to connect, for a dial whose endpoint is silent.
func (s *session) mayConnect(silent *dialedEndpoint, patience time.Duration) (w way, ok bool) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	now := s.set.shards.Now()
	if s.awaitsConnect(now, patience) {
		return w, false
	}
	s.beginConnect(now)
	return s.wayRound(silent, now), true
}

// noteAnswer follows a listener's first answer to a connect, and returns what
// must follow its end. That may be after the session's last dial.
func (s *session) noteAnswer() (done func()) {
	s.set.join(s.key)
	s.update(func() { s.answered++ })
	return func() {
		s.update(func() { s.answered-- })
		s.leave()
	}
}

// noteBusy precedes a step of a connect that waits for this process, and returns what must follow it.
func (s *session) noteBusy() (done func()) {
	s.update(func() { s.busy++ })
	return func() { s.update(func() { s.busy-- }) }
}

// pause needs set.mu, and so do awaitsConnect and beginConnect.
func (s *session) pause() string {
	switch {
	case s.answered > 0:
		return whileAnswered
	case s.busy > 0:
		return whileBusy
	}
	return ""
}

func (s *session) awaitsConnect(now progress.Time, patience time.Duration) bool {
	return s.answered > 0 || s.connecting > 0 && now < s.connectBegan+patience
}

func (s *session) beginConnect(now progress.Time) {
	s.connecting++
	s.connectBegan = now
}

func (s *session) connected(w way, shared bool) {
	s.update(func() {
		s.connecting--
		s.declined = !shared
		if delete(s.failedAt, w.path); !shared {
			s.noteFailure(w)
		}
	})
}

func (s *session) connectFailed(w way, began progress.Time, err error) {
	s.update(func() {
		s.connecting--
		s.failure, s.failureBegan = err, max(s.failureBegan, began)
		s.noteFailure(w)
	})
}

func (s *session) connectAbandoned(w way) {
	s.update(func() {
		s.connecting--
		s.noteFailure(w)
	})
}
