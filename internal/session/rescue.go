package session

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// A rescuer connects a new lane for a dialed endpoint that has lost its fabric, and later brings it back to its own path.
// It has a goroutine only during a round, in which it tries each path once.
type rescuer struct {
	set *Set
	e   *ep.Endpoint
	destination
	paths []path // as they were when the endpoint connected
	own   path
	on    atomic.Value // the path that it is on now

	// The endpoint's lock guards the rest.
	timer progress.Timer
	// A path that stays down must not delay the rescue from another, so each kind of round backs off by itself.
	rescues, returns backoff
	cancel           context.CancelFunc // It is set during a round.
	returning        bool               // That round has begun on a fabric that works.
}

// admitted takes an endpoint that has got in. It returns nil if that can have no other lane. No shard's lock may be held.
func (set *Set) admitted(p *provider.Provider, a ep.Admitted, pinned bool) *rescuer {
	if a.Pass.Ticket.ID == 0 || p.Set.ForeignNamespace() != "" { // Another goroutine would dial in the process's own namespace.
		return nil
	}
	e := a.Endpoint
	r := &rescuer{set: set, e: e, destination: destination{p, a.Dialed, pinned, a.Pass}, own: path{a.Path.Local, a.Path.Remote.Addr()}}
	r.paths = r.destination.paths()
	r.on.Store(r.own)
	e.Home().Lock()
	defer e.Home().FlushAndUnlock()
	r.timer = e.Home().NewTimer(r.begin)
	e.OnClose(r.rest)
	e.ExpectFailover(len(r.paths) > 1, r.schedule)
	return r
}

// path returns the one that the endpoint is on now. It needs no lock.
func (r *rescuer) path() path { return r.on.Load().(path) }

// backoffFor returns that of a round which begins with or without a fabric.
func (r *rescuer) backoffFor(broken bool) *backoff {
	if broken {
		return &r.rescues
	}
	return &r.returns
}

// schedule has a round begin after a pause. The end of one that is under way does that too.
func (r *rescuer) schedule() {
	switch broken := r.e.Broken(); {
	case r.cancel == nil:
		pause := r.backoffFor(broken).pause(r.e.Shard().Now())
		r.timer.Within(pause/2 + time.Duration(r.set.network.Random()%uint64(pause/2))) // A rack's clients must not all come at once.
	case broken && r.returning:
		r.cancel()
	}
}

// rest ends a round that no link would gain from, since programs check that no goroutine is left after their last Close.
func (r *rescuer) rest() {
	if r.cancel != nil && (!r.e.Lost() || !r.e.IsOpen()) {
		r.cancel()
	}
}

func (r *rescuer) begin() {
	broken := r.e.Broken()
	switch {
	case !broken && r.path() == r.own:
	case !broken && !r.e.HasLinks():
		r.timer.Within(longestPause)
	default:
		var ctx context.Context
		ctx, r.cancel = context.WithCancel(context.Background())
		r.returning = !broken
		go r.round(ctx, broken, r.backoffFor(broken).begin(r.e.Shard().Now()))
	}
}

func (r *rescuer) round(ctx context.Context, broken bool, patience time.Duration) {
	paths := []path{r.own}
	if broken {
		paths = awayFrom(r.path(), r.destination.paths())
	}
	for _, p := range paths {
		if _, err := r.set.connectUnlessSilent(ctx, r.provider, r.optionsOn(p, ep.DialOptions{Move: r.e}), patience); err == nil {
			r.on.Store(p)
			break
		}
	}
	r.e.Home().Lock()
	defer r.e.Home().FlushAndUnlock()
	r.cancel()
	r.cancel = nil
	r.backoffFor(broken).end(r.e.Shard().Now())
	if r.e.Broken() || r.path() != r.own {
		r.schedule()
	}
}
