package fabricnet

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

// These are the defaults of Dialer.FallbackDelay: before the next provider, and,
// as in package net, before the other address family.
const (
	providerDelay = time.Second
	familyDelay   = 300 * time.Millisecond
)

// busyLimit is how long a dial waits by default for an attempt that is slow, but not silent.
const busyLimit = 10 * time.Second

// dial connects on the first provider that answers, and records why those
// listed before it did not.
func (r *route) dial(ctx context.Context) (*Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	attempts := make([]*attempt, len(r.providers))
	for i, p := range r.providers {
		attempts[i] = r.attempt(p)
	}
	decided := r.race(r.order(ctx, attempts), providerDelay).run(ctx)

	fails := make(failures, len(attempts))
	for i, a := range attempts {
		fails[i] = failure{r.providers[i].name(), a.err}
	}
	if decided == nil || decided.err != nil {
		countFailures(ctx, attempts, fails)
	}
	switch {
	case decided == nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case decided == nil:
		return nil, fails.err()
	case decided.err != nil:
		return nil, decided.err
	}
	winner := slices.Index(attempts, decided)
	if len(attempts) > 1 {
		deadPaths.remove(r.path(r.providers[winner]))
	}
	r.noteFallbacks(decided.conn, fails[:winner])
	return decided.conn, nil
}

// countFailures follows a dial that has failed. It leaves out the providers that were not tried.
func countFailures(ctx context.Context, attempts []*attempt, fails failures) {
	for i, f := range fails {
		if !attempts[i].began.IsZero() || unavailable(f.err) {
			// Without an error of its own, it was still under way.
			dialFailures.add(f.provider, failureCause(cmp.Or(f.err, ctx.Err(), context.Canceled)))
		}
	}
}

func (r *route) race(attempts []*attempt, defaultDelay time.Duration) race {
	return race{attempts: attempts, delay: cmp.Or(r.delay, defaultDelay), limit: cmp.Or(r.delay, busyLimit), onThread: r.namespace != ""}
}

// attempt prepares a dial on p, which may have to be loaded first.
func (r *route) attempt(p carrier) *attempt {
	watch := new(stopwatch)
	// kernel would connect to p's listener too, and get a connection that loses what is written
	// to it. So a dial that is short of time fails, and does not take that risk.
	sharesPort := p.usesTCPPort() && !isKernel(p) && slices.ContainsFunc(r.providers, isKernel)
	return &attempt{watch: watch, onlySilence: sharesPort, dial: func(ctx context.Context) (*Conn, error) {
		if err := r.ruleOut(p); err != nil {
			return nil, err
		}
		loaded := watch.pause("this process was still loading libfabric")
		err := p.check(ctx)
		loaded()
		if err != nil {
			return nil, err
		}
		c, err := r.dialFamilies(ctx, p, watch)
		if rejected(err) && sharesPort {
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
func (r *route) ruleOut(p carrier) (first error) {
	for _, remote := range r.remotes {
		err := p.ruleOut(remote.Addr(), syscall.ENETUNREACH)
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
		r.absent[i] = cmp.Or(r.ruleOut(p), p.absence())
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
			a.err = deadPaths.check(r.path(r.providers[i]), patience)
		}
		if a.err == nil {
			first = append(first, a)
		} else {
			last = append(last, a)
		}
	}
	return append(first, last...)
}

func (r *route) path(p carrier) path {
	remote := r.remotes[0]
	if p.crossesLinks() && len(r.remotes) == 1 { // Of several, another than the first may be the silent one.
		remote = netip.AddrPortFrom(remote.Addr(), 0)
	}
	return path{p.name(), r.cfg.Device, r.namespace, r.local.Addr(), remote}
}

// noteFallbacks takes the failures of the providers listed before c's.
func (r *route) noteFallbacks(c *Conn, fails failures) {
	c.info.Skipped = fails.skips()
	for i, f := range fails {
		// A slow listener that has the TCP port is silent too, and later dials must not pass it over for kernel.
		mayHoldPort := r.providers[i].usesTCPPort() && c.info.Provider == kernelName
		if silence, ok := errors.AsType[silenceError](f.err); ok && !mayHoldPort {
			deadPaths.add(r.path(r.providers[i]), silence)
		}
		level := slog.LevelWarn
		if unavailable(f.err) {
			level = slog.LevelInfo
		}
		fallbacks.add(f.provider, failureCause(f.err))
		log(r.cfg.Logger, level, "fell back", "from", f.provider, "to", c.info.Provider, "remote", c.remote, "reason", f.err)
	}
}

// dialFamilies races the addresses of one family against those of the other, on p.
func (r *route) dialFamilies(ctx context.Context, p carrier, watch *stopwatch) (*Conn, error) {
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
		return &attempt{watch: watch, dial: func(ctx context.Context) (*Conn, error) { return r.dialEach(ctx, p, remotes, watch) }}
	}
	first, second := family(primary), family(other)
	switch decided := r.race([]*attempt{first, second}, familyDelay).run(ctx); {
	case decided != nil:
		return decided.conn, decided.err
	case ctx.Err() != nil:
		return nil, contextError{ctx.Err()}
	}
	return nil, mostTelling(first.err, second.err)
}

// dialEach tries each address in turn on p.
func (r *route) dialEach(ctx context.Context, p carrier, remotes []netip.AddrPort, watch *stopwatch) (*Conn, error) {
	var failed error
	for i, remote := range remotes {
		local := r.local
		if !local.Addr().IsValid() && local.Port() != 0 {
			local = netip.AddrPortFrom(wildcardLike(remote.Addr()), local.Port())
		}
		part, cancel := shareDeadline(ctx, len(remotes)-i)
		r.trace.start(remote)
		c, err := p.dial(part, &r.cfg, local, remote, watch)
		if err != nil && part.Err() != nil {
			err = contextError{part.Err()}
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
	if first == nil || unavailable(first) || rejected(second) && !rejected(first) {
		return second
	}
	return first
}
