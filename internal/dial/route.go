package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
	"github.com/fabricnet/fabricnet/internal/wire"
)

const (
	// defaultDelay is that of Dialer.FallbackDelay, as in package net.
	defaultDelay = 300 * time.Millisecond
	// portDelay takes its place for a fabric that listens on the TCP port. The provider kernel
	// would connect to a slow listener there too, and get a connection that carries nothing.
	portDelay = time.Second
	// busyLimit is how long a dial waits by default for a provider that is slow, but not silent.
	busyLimit = 10 * time.Second
	// dialLimit is how long Linux goes on with a connect that gets no answer.
	dialLimit = 127 * time.Second
	// The pause between two rounds is half of the dial's time so far, within these bounds.
	leastPause, mostPause = 5 * time.Millisecond, time.Second
)

// A route is one dial, with its addresses resolved. It takes one step at a time, so no connection is
// made that could lose a race. A fabric's step leaves its connect to the session when it gives up.
type route struct {
	dialer    *Dialer
	request   *Request
	providers []transport.Provider
	local     netip.AddrPort // whose address or port may be unset
	remotes   []netip.AddrPort
	trace     *connectTrace // which may be nil
	namespace string        // the caller's network namespace, if that is not the process's

	steps []*step
	// absent has, for each provider that has no step, the reason.
	absent []error
	vetted map[netip.AddrPort]error
	// outlasted is why the last step that is to be repeated has failed.
	outlasted error
}

// A step is a fabric and one address, or the provider kernel and all of them.
type step struct {
	provider transport.Provider
	remote   netip.AddrPort
	err      error // It is nil until the step has failed.
	shunned  bool  // The error is an earlier dial's.
}

func newRoute(d *Dialer, req *Request, local netip.AddrPort, remotes []netip.AddrPort, trace *connectTrace) *route {
	r := &route{dialer: d, request: req, providers: kernelAfterItsPort(req.Providers), local: local, remotes: remotes, trace: trace}
	if r.listSteps(transport.Provider.Absence); len(r.steps) == 0 { // There is nothing better to do than to look again.
		r.listSteps(func(transport.Provider) error { return nil })
	}
	if len(remotes) > 1 || slices.ContainsFunc(r.steps, func(s *step) bool { return !transport.IsKernel(s.provider) }) {
		r.namespace = d.system.ForeignNamespace()
	}
	return r
}

// kernelAfterItsPort moves kernel behind the fabrics that listen on the TCP port.
func kernelAfterItsPort(list []transport.Provider) []transport.Provider {
	at := slices.IndexFunc(list, transport.IsKernel)
	for i := len(list) - 1; at >= 0 && i > at; i-- {
		if list[i].Traits().TCPPort {
			return slices.Concat(list[:at], list[at+1:i+1], list[at:at+1], list[i+1:])
		}
	}
	return list
}

func (r *route) listSteps(absence func(transport.Provider) error) {
	r.absent = make([]error, len(r.providers))
	for i, p := range r.providers {
		for _, remote := range r.remotes {
			if err := cmp.Or(p.RuleOut(remote.Addr(), syscall.ENETUNREACH), absence(p)); err != nil {
				r.absent[i] = cmp.Or(r.absent[i], err)
				continue
			}
			if r.steps = append(r.steps, &step{provider: p, remote: remote}); transport.IsKernel(p) {
				break
			}
		}
	}
}

func (r *route) hasKernel() bool { return slices.ContainsFunc(r.providers, transport.IsKernel) }

// sharesPort reports whether the provider kernel would reach a listener of p's too.
func (r *route) sharesPort(p transport.Provider) bool {
	return p.Traits().TCPPort && !transport.IsKernel(p) && r.hasKernel()
}

// dial goes through the steps, and then again through those that ran out of time or met a full backlog.
func (r *route) dial(ctx context.Context) (transport.Conn, error) {
	began := time.Now()
	for round, steps := 0, r.steps; ; round++ {
		c, again, err := r.round(ctx, round, steps)
		switch spent := time.Since(began); {
		case c != nil:
			return c, nil
		case ctx.Err() != nil:
			return nil, r.timedOut(netutil.ContextError{Err: ctx.Err()})
		case len(again) == 0:
			return nil, cmp.Or(err, r.failure())
		case spent >= dialLimit:
			return nil, r.timedOut(syscall.ETIMEDOUT)
		default:
			select {
			case <-time.After(min(max(spent/2, leastPause), mostPause)):
				r.dialer.system.Woken()
			case <-ctx.Done():
			}
		}
		steps = again
	}
}

// round returns a connection, or the steps to repeat, or a refusal that no other step must get round.
func (r *route) round(ctx context.Context, round int, steps []*step) (c transport.Conn, again []*step, final error) {
	var noPlain error // The listener has refused, and would not serve a plain client either.
	for i, s := range steps {
		if ctx.Err() != nil {
			break
		}
		var err error
		switch {
		case !transport.IsKernel(s.provider):
			c, err = r.dialFabric(ctx, s, r.allowance(ctx, round, steps[i:], len(again) == 0))
		case noPlain != nil:
			return nil, nil, noPlain
		default:
			r.outlasted = nil
			c, err = r.dialKernel(ctx, s.provider)
		}
		if err == nil || ctx.Err() == nil || s.err == nil { // The end of the dial's time says less than an earlier round.
			s.err = err
		}
		refusal, refused := errors.AsType[*wire.RejectedError](s.err)
		switch {
		case s.err == nil:
			return c, nil, nil
		case errors.Is(s.err, wire.ErrBacklog):
			r.outlasted = errBacklog
			return nil, steps[i:], nil
		case refused && (!refusal.ConcernsProvider() || r.sharesPort(s.provider)):
			return nil, nil, s.err
		case refused && refusal.NoPlain:
			noPlain = s.err
		case !refused && s.provider.Traits().TCPPort && errors.Is(s.err, syscall.ECONNREFUSED): // No fabric gets in while that port is closed.
			again = slices.DeleteFunc(again, func(earlier *step) bool { return earlier.remote == s.remote })
		case ctx.Err() == nil && (s.shunned || netutil.IsTimeout(s.err)):
			again = append(again, s)
			if _, late := errors.AsType[lateError](s.err); !late && !s.shunned {
				r.outlasted = s.err
			}
		}
	}
	if r.hasKernel() { // No fabric gets in where TCP does not.
		return nil, nil, nil
	}
	return nil, again, nil
}

// An allowance is how long a step may hear nothing, and how long it may take in all. Zero means no bound.
type allowance struct {
	silence, total time.Duration
	mayShun        bool
}

// allowance is for the first of the steps that are left. It doubles with each round, for a connect that cannot outlive its step.
func (r *route) allowance(ctx context.Context, round int, left []*step, noneToRepeat bool) allowance {
	delay := r.request.FallbackDelay
	alone := len(left) == 1 && noneToRepeat && !r.hasKernel()
	if delay < 0 || alone || errors.Is(left[0].err, wire.ErrBacklog) {
		return allowance{}
	}
	if r.sharesPort(left[0].provider) { // A dial that is short of time fails, and takes no risk.
		return allowance{silence: cmp.Or(delay, portDelay)}
	}
	doublings := min(round, 5)
	a := allowance{cmp.Or(delay, defaultDelay) << doublings, cmp.Or(delay, busyLimit) << doublings, round == 0}
	if deadline, ok := ctx.Deadline(); ok {
		a.total = min(a.total, max(time.Until(deadline)/time.Duration(len(left)), 1))
	}
	if a.silence >= a.total { // A step that ends then is to blame the silence.
		a.silence = max(a.total*9/10, 1)
	}
	return a
}

// dialFabric takes a step, on a provider that may have to be loaded first.
func (r *route) dialFabric(ctx context.Context, s *step, a allowance) (transport.Conn, error) {
	part := ctx
	if a.total != 0 {
		var cancel context.CancelFunc
		part, cancel = context.WithTimeout(ctx, a.total)
		defer cancel()
	}
	o := r.optionsFor(s.remote)
	if o.Patience = a.silence; a.mayShun {
		o.Shun, o.Look = r.dialer.memory.recall(r.place(s), a.silence)
		if earlier := r.silenceOf(s.provider); o.Shun == nil && earlier != nil { // A name with many addresses must not pay for each.
			o.Shun, o.Look = earlier, func(error) {}
		}
	}
	var c transport.Conn
	waited, err := "this process was still loading libfabric", s.provider.Check(part)
	if err == nil {
		r.trace.start(s.remote)
		if err = r.vet(ctx, s.remote); err == nil {
			waited = "an endpoint was still opening"
			c, err = s.provider.Dial(part, o)
		}
		r.trace.note(s.remote, err)
	}
	s.shunned = err != nil && err == o.Shun //nolint:errorlint // It comes back bare.
	switch {
	case errors.Is(err, transport.ErrSilent) && !s.shunned:
		err = silent(a.silence)
	case err != nil && part.Err() != nil && ctx.Err() == nil:
		err = lateError{text: fmt.Sprintf("not ready within %v: %s; a longer timeout or Dialer.FallbackDelay would wait for that", a.total.Round(time.Millisecond), waited)}
	}
	return c, err
}

// silenceOf returns the error of a step on p that has met silence, if TCP is there to take the dial.
func (r *route) silenceOf(p transport.Provider) error {
	for _, s := range r.steps {
		if late, _ := errors.AsType[lateError](s.err); s.provider == p && late.silence > 0 && r.hasKernel() {
			return s.err
		}
	}
	return nil
}

func (r *route) optionsFor(remote netip.AddrPort) transport.DialOptions {
	local := r.local
	if !local.Addr().IsValid() && local.Port() != 0 {
		local = netip.AddrPortFrom(wildcardLike(remote.Addr()), local.Port())
	}
	o := transport.DialOptions{Options: r.request.Options, Local: local, Remote: remote}
	o.OnThread = r.namespace != ""
	return o
}

func (r *route) place(s *step) place {
	return place{s.provider.Traits().Name, r.request.Device, r.namespace, r.local.Addr(), s.remote}
}

// vet asks the program's Control function about an address, once for all fabrics.
func (r *route) vet(ctx context.Context, remote netip.AddrPort) error {
	if r.request.Control == nil {
		return nil
	}
	err, known := r.vetted[remote]
	if !known {
		steering, refusal := r.dialer.kernel.Vet(ctx, r.optionsFor(remote))
		switch {
		case refusal != nil:
			err = vetoError{refusal}
		case steering != "":
			err = provider.Unavailablef("Dialer.Control has %s, which only TCP obeys", steering)
		}
		if r.vetted == nil {
			r.vetted = make(map[netip.AddrPort]error)
		}
		r.vetted[remote] = err
	}
	return err
}
