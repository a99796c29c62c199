package dial

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These are the defaults of Dialer.FallbackDelay: before the next provider, and,
// as in package net, before the other address family.
const (
	providerDelay = time.Second
	familyDelay   = 300 * time.Millisecond
)

// busyLimit is how long a dial waits by default for an attempt that is slow, but not silent.
const busyLimit = 10 * time.Second

// A route is one dial, with its addresses resolved.
type route struct {
	dialer    *Dialer
	options   transport.Options
	device    string
	providers []transport.Provider
	absent    []error        // for each provider, why it is known not to reach any of remotes, or nil
	local     netip.AddrPort // whose address or port may be unset
	remotes   []netip.AddrPort
	delay     time.Duration // Dialer.FallbackDelay
	trace     *connectTrace // which may be nil
	// namespace is the caller's network namespace, if that is not the process's
	// and the dial has a choice to make.
	namespace string
}

func newRoute(ctx context.Context, d *Dialer, req Request, trace *connectTrace) (*route, error) {
	local, remotes, err := addresses(ctx, &req)
	if err != nil {
		return nil, err
	}
	r := &route{
		dialer: d, options: req.Options, device: req.Device, providers: kernelAfterItsPort(req.Providers),
		local: local, remotes: remotes, delay: req.FallbackDelay, trace: trace,
	}
	if r.findAbsent() != 1 || len(r.remotes) > 1 {
		r.namespace = d.system.ForeignNamespace()
	}
	return r, nil
}

// kernelAfterItsPort moves kernel behind the fabrics that listen on the TCP port. It would
// connect to their listeners too, and get a connection that carries nothing.
func kernelAfterItsPort(list []transport.Provider) []transport.Provider {
	at := slices.IndexFunc(list, transport.IsKernel)
	for i := len(list) - 1; at >= 0 && i > at; i-- {
		if list[i].Traits().TCPPort {
			return slices.Concat(list[:at], list[at+1:i+1], list[at:at+1], list[i+1:])
		}
	}
	return list
}

// dial connects on the first provider that answers, and returns why those listed before it did not.
func (r *route) dial(ctx context.Context) (transport.Conn, transport.Failures, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	attempts := make([]*attempt, len(r.providers))
	for i, p := range r.providers {
		attempts[i] = r.attempt(p)
	}
	decided := r.race(r.order(ctx, attempts), providerDelay).run(ctx)

	fails := make(transport.Failures, len(attempts))
	for i, a := range attempts {
		fails[i] = transport.Failure{Provider: r.providers[i].Traits().Name, Err: a.err}
	}
	if decided == nil || decided.err != nil {
		r.countFailures(ctx, attempts, fails)
	}
	switch {
	case decided == nil && ctx.Err() != nil:
		return nil, nil, ctx.Err()
	case decided == nil:
		return nil, nil, fails.Err()
	case decided.err != nil:
		return nil, nil, decided.err
	}
	winner := slices.Index(attempts, decided)
	if len(attempts) > 1 {
		r.dialer.deadPaths.remove(r.path(r.providers[winner]))
	}
	return decided.conn, fails[:winner], nil
}

// countFailures follows a dial that has failed. It leaves out the providers that were not tried.
func (r *route) countFailures(ctx context.Context, attempts []*attempt, fails transport.Failures) {
	for i, f := range fails {
		if !attempts[i].began.IsZero() || provider.IsUnavailable(f.Err) {
			// An attempt without an error of its own was still under way.
			r.dialer.registry.DialFailures.Add(f.Provider, metrics.FailureCause(cmp.Or(f.Err, ctx.Err(), context.Canceled)))
		}
	}
}

func (r *route) race(attempts []*attempt, defaultDelay time.Duration) race {
	return race{attempts: attempts, delay: cmp.Or(r.delay, defaultDelay), limit: cmp.Or(r.delay, busyLimit), onThread: r.namespace != ""}
}

// attempt prepares a dial on p, which may have to be loaded first.
func (r *route) attempt(p transport.Provider) *attempt {
	watch := new(stopwatch)
	// kernel would connect to p's listener too, and get a connection that loses what is written
	// to it. So a dial that is short of time fails, and does not take that risk.
	besideKernel := !transport.IsKernel(p) && slices.ContainsFunc(r.providers, transport.IsKernel)
	sharesPort := p.Traits().TCPPort && besideKernel
	return &attempt{watch: watch, onlySilence: sharesPort, dial: func(ctx context.Context) (transport.Conn, error) {
		if err := r.ruleOut(p); err != nil {
			return nil, err
		}
		loaded := watch.pause("this process was still loading libfabric")
		err := p.Check(ctx)
		loaded()
		if err != nil {
			return nil, err
		}
		c, err := r.dialFamilies(ctx, p, watch)
		if refusal, ok := errors.AsType[*wire.RejectedError](err); ok && (sharesPort || refusal.NoPlain && besideKernel) {
			err = portHolderError{err}
		}
		return c, err
	}}
}

// A portHolderError is a refusal from the listener that has the TCP port. The provider
// kernel would reach that listener too, which cannot serve it.
type portHolderError struct{ error }

func (e portHolderError) Unwrap() error { return e.error }

// ruleOut returns why p can reach none of the addresses, if that is plain without loading it.
func (r *route) ruleOut(p transport.Provider) (first error) {
	for _, remote := range r.remotes {
		err := p.RuleOut(remote.Addr(), syscall.ENETUNREACH)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

// findAbsent sets r.absent, and returns the number of providers that are left.
func (r *route) findAbsent() (present int) {
	r.absent = make([]error, len(r.providers))
	for i, p := range r.providers {
		r.absent[i] = cmp.Or(r.ruleOut(p), p.Absence())
		if r.absent[i] == nil {
			present++
		}
	}
	return present
}

// order takes an attempt for each provider, and returns those worth making, the
// most promising first. It gives each that it leaves out or puts off its reason.
func (r *route) order(ctx context.Context, attempts []*attempt) []*attempt {
	present := 0
	for i, a := range attempts {
		a.err = r.absent[i]
		if a.err == nil {
			present++
		}
	}
	if present == 0 { // There is nothing better to do than to look again.
		return attempts
	}
	patience := min(cmp.Or(r.delay, providerDelay), shareOf(ctx, present))
	var first, last []*attempt
	for i, a := range attempts {
		if a.err != nil {
			continue
		}
		if present > 1 && r.delay >= 0 {
			a.err = r.dialer.deadPaths.check(r.path(r.providers[i]), patience)
		}
		if a.err == nil {
			first = append(first, a)
		} else {
			last = append(last, a)
		}
	}
	return append(first, last...)
}

func (r *route) path(p transport.Provider) path {
	remote := r.remotes[0]
	if p.Traits().CrossesLinks && len(r.remotes) == 1 { // Of several, another than the first may be the silent one.
		remote = netip.AddrPortFrom(remote.Addr(), 0)
	}
	return path{p.Traits().Name, r.device, r.namespace, r.local.Addr(), remote}
}

// noteFallbacks takes the failures of the providers listed before c's.
func (r *route) noteFallbacks(c transport.Conn, fails transport.Failures) {
	label := c.Label()
	for i, f := range fails {
		// A slow listener that has the TCP port is silent too, and later dials must not pass it over for kernel.
		mayHoldPort := r.providers[i].Traits().TCPPort && label.Provider == transport.Kernel
		if silence, ok := errors.AsType[silenceError](f.Err); ok && !mayHoldPort {
			r.dialer.deadPaths.add(r.path(r.providers[i]), silence)
		}
		level := slog.LevelWarn
		if provider.IsUnavailable(f.Err) {
			level = slog.LevelInfo
		}
		r.dialer.registry.Fallbacks.Add(f.Provider, metrics.FailureCause(f.Err))
		metrics.Log(r.options.Logger, level, "fell back", "from", f.Provider, "to", label.Provider, "remote", label.Remote, "reason", f.Err)
	}
}

// dialFamilies races the addresses of one family against those of the other, on p.
func (r *route) dialFamilies(ctx context.Context, p transport.Provider, watch *stopwatch) (transport.Conn, error) {
	var primary, other []netip.AddrPort
	for _, remote := range r.remotes {
		if r.delay < 0 || remote.Addr().Is4() == r.remotes[0].Addr().Is4() {
			primary = append(primary, remote)
		} else {
			other = append(other, remote)
		}
	}
	if len(other) == 0 {
		return r.dialEach(ctx, p, primary, watch)
	}
	family := func(remotes []netip.AddrPort) *attempt {
		return &attempt{watch: watch, dial: func(ctx context.Context) (transport.Conn, error) { return r.dialEach(ctx, p, remotes, watch) }}
	}
	first, second := family(primary), family(other)
	switch decided := r.race([]*attempt{first, second}, familyDelay).run(ctx); {
	case decided != nil:
		return decided.conn, decided.err
	case ctx.Err() != nil:
		return nil, netutil.ContextError{Err: ctx.Err()}
	}
	return nil, mostTelling(first.err, second.err)
}

// dialEach tries each address in turn on p.
func (r *route) dialEach(ctx context.Context, p transport.Provider, remotes []netip.AddrPort, watch *stopwatch) (transport.Conn, error) {
	var failed error
	for i, remote := range remotes {
		local := r.local
		if !local.Addr().IsValid() && local.Port() != 0 {
			local = netip.AddrPortFrom(wildcardLike(remote.Addr()), local.Port())
		}
		part, cancel := shareDeadline(ctx, len(remotes)-i)
		r.trace.start(remote)
		c, err := p.Dial(part, transport.DialOptions{Options: r.options, Local: local, Remote: remote, Pause: watch.pause})
		if err != nil && part.Err() != nil {
			err = netutil.ContextError{Err: part.Err()}
		}
		cancel()
		r.trace.note(remote, err)
		if err == nil || final(err) || ctx.Err() != nil {
			return c, err
		}
		failed = mostTelling(failed, err)
	}
	return nil, failed
}

// shareDeadline gives one of n remaining addresses its share of the time left.
func shareDeadline(ctx context.Context, n int) (context.Context, context.CancelFunc) {
	const least = 2 * time.Second
	if _, ok := ctx.Deadline(); !ok || n == 1 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, max(shareOf(ctx, n), least))
}

// mostTelling picks among the errors of two addresses. It is the first, as in
// package net, unless the second address got further.
func mostTelling(first, second error) error {
	if first == nil || provider.IsUnavailable(first) || rejected(second) && !rejected(first) {
		return second
	}
	return first
}

// rejected reports whether a fabricnet listener has turned the dial down.
func rejected(err error) bool {
	_, ok := errors.AsType[*wire.RejectedError](err)
	return ok
}
