package session

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// These methods tell a dial what to do next, and keep track of the session's connects.

// An advice is the dial's outcome, or an endpoint to open a link on, or a change to wait for.
// With both of the last two, the change is a further endpoint that is worth a short wait.
type advice struct {
	link     *ep.Link
	err      error
	endpoint *dialedEndpoint
	changed  <-chan struct{}
	own      *connect // that the dial still waits for
}

// advise lets a dial wait for another's connect until that has been silent for so long.
func (s *session) advise(d *dial, patience time.Duration) advice {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	now := s.set.shards.Now()
	a := advice{own: d.own}
	if len(s.endpoints) > 0 {
		a.endpoint = slices.MinFunc(s.endpoints, func(a, b *dialedEndpoint) int { return cmp.Compare(a.burden(), b.burden()) })
	}
	switch {
	case d.own != nil && d.own.ended():
		link, err := d.own.take()
		return advice{link: link, err: err}
	case d.own != nil && (a.endpoint == nil || d.own.since(ep.Asking) == 0):
		a.endpoint = nil
	case d.Shun != nil && (a.endpoint == nil || s.silentAt > max(s.connectedAt, a.endpoint.lastAnswer())):
		if look := d.DialOptions; look.Look != nil && len(s.connects) == 0 {
			look.Attach = nil
			s.begin(look, way{}, nil)
		}
		return advice{err: d.Shun}
	case a.endpoint != nil:
		if !d.spread && len(s.connects) == 0 && s.busy(a.endpoint) && !a.endpoint.Lost() {
			a.changed = s.spread(d.DialOptions, now)
		}
		return a
	case s.failureBegan >= d.began: // An earlier failure may be older than the listener.
		return advice{err: s.failure}
	case s.declined || !s.awaitsConnect(now, patience):
		a.own = s.begin(d.DialOptions, way{}, nil)
	}
	a.changed = s.changed
	if a.own != nil && s.declined { // Other dials' connects are nothing to it.
		a.changed = a.own.done
	}
	return a
}

// spread returns the end of a connect for a further endpoint, unless there is none or its path has failed before.
// It needs set.mu, and so do the methods down to begin.
func (s *session) spread(o DialOptions, now progress.Time) (done <-chan struct{}) {
	if w, ok := s.wayToSpread(now); ok {
		w.patience = pathPatience
		if c := s.begin(spare(o), w, nil); !w.suspect {
			return c.done
		}
	}
	return nil
}

// spare returns the options for an endpoint without a link.
func spare(o DialOptions) DialOptions {
	return DialOptions{Local: o.Local, Remote: o.Remote, BesideKernel: o.BesideKernel}
}

func (s *session) busy(e *dialedEndpoint) bool {
	return e.Load() >= ep.BusyLoad || e.Load() > 0 && s.provider.Endpoints.SpreadsFirst
}

func (s *session) awaitsConnect(now progress.Time, patience time.Duration) bool {
	return slices.ContainsFunc(s.connects, func(c *connect) bool {
		since := c.since(ep.Asking)
		return since == 0 || now < since+patience
	})
}

func (s *session) begin(o DialOptions, w way, doubted *dialedEndpoint) *connect {
	ctx, cancel := context.WithCancelCause(context.Background())
	c := &connect{way: w, began: s.set.shards.Now(), cancel: cancel, doubted: doubted, wanted: o.Attach != nil, done: make(chan struct{})}
	c.enter(ep.SettingUp, c.began)
	if c.review = time.AfterFunc(reviewPeriod, func() { s.review(c) }); c.wanted {
		c.review.Stop()
	}
	s.connects = append(s.connects, c)
	s.addDial()
	go c.run(ctx, s, o)
	return c
}

// review ends a connect that waits for the listener once the program has no connection left, since
// programs check that no goroutine of a library outlives their last Close.
func (s *session) review(c *connect) {
	used := s.set.inUse()
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	switch {
	case c.ended():
	case used || s.dials > len(s.connects) || c.since(ep.SettingUp) != 0: // Setting up may be slow, but it ends.
		c.review.Reset(reviewPeriod)
	default:
		c.cancel(errUnused)
	}
}

// doubt has an endpoint connected beside a silent one, and returns nil if another connect may yet do.
func (s *session) doubt(silent *dialedEndpoint, o DialOptions, patience time.Duration) *connect {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	now := s.set.shards.Now()
	if s.awaitsConnect(now, patience) {
		return nil
	}
	return s.begin(spare(o), s.wayRound(silent, now), silent)
}

// silence returns for how long a dial has heard nothing since a time, going by its own connect or else by the newest.
func (s *session) silence(since progress.Time, c *connect) time.Duration {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	switch {
	case c != nil:
	case len(s.connects) > 0:
		c = s.connects[len(s.connects)-1]
	default:
		return s.set.shards.Now() - max(since, s.connectedAt)
	}
	switch silentSince := c.since(ep.Asking); {
	case silentSince == 0:
		return 0
	case c.doubted == nil || c.detour != nil: // Otherwise it only asks again where the dial has.
		since = max(since, silentSince)
	}
	return s.set.shards.Now() - since
}

// noteSilence follows a dial that has given up on an endpoint. None is then ready for a dial that shuns the fabric, until the listener is heard again.
func (s *session) noteSilence() {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	s.silentAt = s.set.shards.Now()
}

// abandon follows the dial that has begun c, and returns the link that it has not taken, or nil.
// It ends c if that is of no use to later dials, or if one that has just been abandoned will do.
func (s *session) abandon(c *connect) *ep.Link {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	link, _ := c.take()
	older := s.connects[:max(slices.Index(s.connects, c), 0)]
	if s.declined || c.doubted != nil && c.doubted.lastAnswer() >= c.began || slices.ContainsFunc(older, c.repeats) {
		c.cancel(nil)
	}
	return link
}

// end takes the outcome of c, and returns its link if no dial wants that. A failure that is telling ends the dials that have waited for it.
func (s *session) end(c *connect, link *ep.Link, err error, shared, telling bool) (unwanted *ep.Link) {
	s.update(func() {
		at := slices.Index(s.connects, c)
		s.connects = slices.Delete(s.connects, at, at+1)
		unwanted = c.settle(link, err)
		if err == nil {
			s.declined, s.connectedAt = !shared, s.set.shards.Now()
		} else if telling {
			s.failure, s.failureBegan = err, max(s.failureBegan, c.began)
		}
		if delete(s.failedAt, c.path); err != nil || !shared {
			s.noteFailure(c.way)
		}
	})
	return unwanted
}

// mayReorder reports whether the next dial may take another endpoint than the last.
func (s *session) mayReorder() bool {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	if len(s.endpoints) != 1 {
		return true
	}
	return len(s.connects) > 0 || s.busy(s.endpoints[0]) && s.mostEndpoints(s.endpoints[0]) > 1
}

// retire takes an endpoint out of the session. The links that it has carry on, and the dials that wait on it start over.
func (s *session) retire(e *dialedEndpoint) {
	s.remove(e)
	e.Home().Lock()
	defer e.Home().FlushAndUnlock()
	e.Retire()
	e.DropOpening()
}
