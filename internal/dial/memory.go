package dial

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

const (
	// lastingRefusal is longer than a server that is being replaced lacks its fabric.
	lastingRefusal = time.Second
	// A look in the background is due after a quarter of the time that the fabric has been out, up to mostLookPause.
	mostLookPause = time.Minute
	// mostSetbacks bounds the memory of a crawler.
	mostSetbacks = 1 << 14
)

// A place is what the dials that would fail in the same way have in common.
type place struct {
	provider, device, namespace string
	local                       netip.Addr
	remote                      netip.AddrPort
}

// host returns the place for all listeners of p's host.
func (p place) host() place {
	p.remote = netip.AddrPortFrom(p.remote.Addr(), 0)
	return p
}

// A memory has the places where a fabric has failed and a later step has connected, so that only one dial pays for
// each. The zero value is empty.
type memory struct {
	mu       sync.Mutex
	setbacks map[place]*setback
	// reached has the hosts that a fabric has reached. Silence there is one listener's, which must not cost the others their fabric.
	reached map[place]bool
}

type setback struct {
	why           error
	since, lookAt time.Time
	lasting       bool
}

// delayLook follows each look. One whose control socket is redirected shows as an empty connection there, so those are rare.
func (s *setback) delayLook() {
	pause := min(time.Since(s.since)/4, mostLookPause)
	if barred(s.why) {
		pause = mostLookPause
	}
	s.lookAt = time.Now().Add(pause)
}

func barred(err error) bool {
	_, ok := errors.AsType[*ep.BarredError](err)
	return ok
}

// unanswered reports whether a failure may be the network's, and not only one listener's.
func unanswered(err error) bool {
	return !barred(err) && (netutil.IsTimeout(err) || errors.Is(err, syscall.EHOSTUNREACH))
}

func (m *memory) note(at place, why error, crossesLinks bool) {
	late, isLate := errors.AsType[lateError](why)
	refusal, refused := errors.AsType[*wire.RejectedError](why)
	switch {
	case barred(why):
	case isLate && late.silence == 0, provider.IsUnavailable(why), refused && refusal.Kind.LacksRoom():
		return
	case unanswered(why):
	case !errors.Is(why, syscall.ECONNREFUSED) && !errors.Is(why, wire.ErrForeignAnswer):
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if crossesLinks && unanswered(why) && !m.reached[at.host()] {
		at = at.host()
	}
	s := m.setbacks[at]
	if s == nil {
		if m.setbacks == nil || len(m.setbacks) >= mostSetbacks {
			m.setbacks = make(map[place]*setback)
		}
		s = &setback{since: time.Now()}
		m.setbacks[at] = s
	}
	s.why, s.lasting = why, barred(why) || unanswered(why) || time.Since(s.since) >= lastingRefusal
	s.delayLook()
}

// recall returns why a step with so much patience should not wait at a place, or nil. If it is time to
// look there again, it also returns what takes the outcome of that.
func (m *memory) recall(at place, patience time.Duration) (why error, look func(error)) { //nolint:revive,staticcheck // The error is a finding.
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range []place{at, at.host()} {
		s := m.setbacks[key]
		if s == nil || !s.lasting {
			continue
		}
		if late, ok := errors.AsType[lateError](s.why); ok && late.silence < patience/2 { // A dial that was in a hurry proves nothing.
			continue
		}
		if !time.Now().Before(s.lookAt) {
			s.delayLook()
			look = func(err error) {
				if err == nil || key != at && !unanswered(err) {
					m.noteReached(at)
				}
			}
		}
		return fmt.Errorf("passed over since an earlier dial: %w", s.why), look
	}
	return nil, nil
}

func (m *memory) forget(places ...place) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, at := range places {
		delete(m.setbacks, at)
	}
}

// noteReached follows an answer from a place, and forgets its setbacks.
func (m *memory) noteReached(at place) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.setbacks, at)
	delete(m.setbacks, at.host())
	if m.reached == nil || len(m.reached) >= mostSetbacks {
		m.reached = make(map[place]bool)
	}
	m.reached[at.host()] = true
}
