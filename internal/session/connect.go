package session

import (
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ep/msg"
	"github.com/fabricnet/fabricnet/internal/ep/rdm"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A connect is an endpoint that a session is connecting, on a goroutine of its own. It
// goes on without the dial that has begun it, so that the next finds the endpoint.
type connect struct {
	way
	began  progress.Time
	cancel context.CancelCauseFunc
	// doubted, if set, is a silent endpoint that this one is to replace.
	doubted *dialedEndpoint
	stage   atomic.Pointer[stage]
	done    chan struct{} // It is closed once the session has the outcome.
	review  *time.Timer   // It runs while no dial waits for the first link. See [session.review].

	// set.mu guards the rest.
	wanted bool // A dial waits for its first link.
	link   *ep.Link
	err    error
}

// A stage is the phase that a connect is in, and when that began.
type stage struct {
	phase ep.Phase
	since progress.Time
}

func (c *connect) enter(phase ep.Phase, now progress.Time) { c.stage.Store(&stage{phase, now}) }

// since returns when c entered a phase, or zero if it is in another.
func (c *connect) since(phase ep.Phase) progress.Time {
	if s := c.stage.Load(); s.phase == phase {
		return s.since
	}
	return 0
}

// errUnused ends a connect that has outlived the program's connections.
var errUnused = errors.New("the program has no connection")

// run connects for a dial with the given options. Without Attach, the endpoint gets no link.
func (c *connect) run(ctx context.Context, s *session, o DialOptions) {
	defer s.leave()
	defer c.cancel(nil)
	s.provider.Set.Woken()
	var r *rescuer
	var shared atomic.Bool
	offer := s.set.endpointOptions(s.provider, o, func(its *rescuer) { r = its })
	offer.Phase = func(phase ep.Phase) { c.enter(phase, s.set.shards.Now()) }
	if !o.Exclusive {
		offer.Share = func(e *ep.Endpoint, welcome wire.Greeting, local, remote netip.AddrPort) {
			shared.Store(true)
			s.add(s.set.shareDialed(e, r, welcome, local, remote, e.Shard().Now()-c.began))
		}
	}
	if c.detour != nil {
		offer = c.detour.optionsOn(c.path, offer)
	}
	link, err := s.set.connectUnlessSilent(ctx, s.provider, offer, c.patience)
	// A failure on another path, or for want of room, says nothing against the endpoints that there are.
	telling := ctx.Err() == nil && c.patience == 0 && (c.doubted == nil || !lacksRoom(err))
	if o.Look != nil && ctx.Err() == nil {
		o.Look(err)
	}
	discard(s.end(c, link, err, shared.Load(), telling))
	unused := errors.Is(context.Cause(ctx), errUnused) // The next dial must not wait on the doubted endpoint afresh.
	if e := c.doubted; e != nil && (err == nil || telling || unused) && e.lastAnswer() < c.began {
		s.retire(e)
	}
}

// settle needs set.mu. It returns the link if no dial wants that.
func (c *connect) settle(link *ep.Link, err error) (unwanted *ep.Link) {
	defer close(c.done)
	if c.review.Stop(); !c.wanted {
		return link
	}
	c.link, c.err = link, err
	return nil
}

func (c *connect) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// take needs set.mu. It returns what has come so far, and leaves a later link unwanted.
func (c *connect) take() (*ep.Link, error) {
	if c.wanted = false; !c.ended() {
		c.review.Reset(reviewPeriod)
	}
	return c.link, c.err
}

// repeats reports whether an older connect that no dial waits for is asking the same. It needs set.mu.
func (c *connect) repeats(older *connect) bool {
	return !older.wanted && older.path == c.path && c.since(ep.Asking) != 0 && older.began+connectPatience > c.began
}

// lacksRoom reports whether a connect has failed only for want of room at either end.
func lacksRoom(err error) bool {
	if refusal, ok := errors.AsType[*wire.RejectedError](err); ok {
		return refusal.Kind.LacksRoom()
	}
	return ofi.IsShortage(err)
}

// endpointOptions returns the options for an endpoint that is not shared. If keep is not nil, it gets the endpoint's rescuer.
func (set *Set) endpointOptions(p *provider.Provider, o DialOptions, keep func(*rescuer)) ep.DialOptions {
	return ep.DialOptions{
		Local: o.Local, Remote: o.Remote, Attach: o.Attach, BesideKernel: o.BesideKernel,
		Admitted: func(a ep.Admitted) {
			if r := set.admitted(p, a, o.Local.Addr().IsValid() && !o.Local.Addr().IsUnspecified()); keep != nil {
				keep(r)
			}
		},
	}
}

// connectUnlessSilent is connect with a bound on the listener's silence, unless that is zero.
func (set *Set) connectUnlessSilent(ctx context.Context, p *provider.Provider, o ep.DialOptions, patience time.Duration) (*ep.Link, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(progress.Never, func() { cancel(ErrSilent) })
	defer timer.Stop()
	tell := o.Phase
	o.Phase = func(phase ep.Phase) {
		if timer.Stop(); phase == ep.Asking && patience != 0 {
			timer.Reset(patience)
		}
		if tell != nil {
			tell(phase)
		}
	}
	link, err := set.connect(ctx, p, o)
	if err != nil && errors.Is(context.Cause(ctx), ErrSilent) {
		err = ErrSilent
	}
	return link, err
}

// connect connects an endpoint, and returns its first link.
func (set *Set) connect(ctx context.Context, p *provider.Provider, o ep.DialOptions) (*ep.Link, error) {
	dial := msg.Dial
	switch {
	case p.SharedMemory:
		dial = set.shared.Dial
	case p.Spec.RDM:
		dial = rdm.Dial
	}
	k := key{provider: p, local: o.Local.Addr(), remote: o.Remote}
	mayRemember := func() bool { return o.Move == nil && p.Set.ForeignNamespace() == "" } // An address means another host there.
	if !set.blocked.has(k, set.shards.Now()) || !mayRemember() {
		o.OnBlocked = func() {
			if mayRemember() {
				set.blocked.add(k, set.shards.Now())
			}
		}
	}
	o.Shards, o.Network, o.Spares = set.shards, set.network, len(p.Adapters()) > 1
	set.idleOn(p).trim(p.Endpoints.Idle)
	var err error
	if o.Local, err = p.LocalFor(o.Local, o.Remote); err != nil {
		return nil, err
	}
	link, err := dial(ctx, p, o)
	// Idle endpoints may have held what it lacked.
	for try := 1; try < connectTries && (startsOver(err) || ofi.IsShortage(err) && set.CloseIdle()); try++ {
		link, err = dial(ctx, p, o)
	}
	if _, barred := errors.AsType[*ep.BarredError](err); barred && o.BesideKernel {
		err = provider.Unavailablef("%w", err)
	}
	return link, err
}

// startsOver reports whether a connect has failed for a reason that the next will not meet, such as a completion queue that has failed.
func startsOver(err error) bool {
	_, broke := errors.AsType[*ep.FabricError](err)
	return broke || errors.Is(err, ep.ErrStartOver)
}
