package dial

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// These methods take the step of the provider kernel, in the order and at the times that package net would.

// dialKernel gives the first address's IP version a head start over the other.
func (r *route) dialKernel(ctx context.Context, p transport.Provider) (transport.Conn, error) {
	var versions [2][]netip.AddrPort
	for _, remote := range r.remotes {
		i := 0
		if remote.Addr().Is4() != r.remotes[0].Addr().Is4() && r.request.FallbackDelay >= 0 && r.namespace == "" {
			i = 1
		}
		versions[i] = append(versions[i], remote)
	}
	if len(versions[1]) == 0 {
		return r.dialEach(ctx, p, r.remotes, nil)
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var won atomic.Bool
	wins := func() bool {
		defer cancel()
		return won.CompareAndSwap(false, true)
	}
	var second transport.Conn
	firstEnded, secondEnded := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(secondEnded)
		select {
		case <-time.After(cmp.Or(r.request.FallbackDelay, defaultDelay)):
		case <-firstEnded:
		}
		second, _ = r.dialEach(ctx, p, versions[1], wins) // Package net reports the first version's error too.
	}()
	first, err := r.dialEach(ctx, p, versions[0], wins)
	close(firstEnded)
	if <-secondEnded; second != nil {
		return second, nil
	}
	return first, err
}

// dialEach tries the addresses in turn, each for its share of the time that is left.
func (r *route) dialEach(ctx context.Context, p transport.Provider, remotes []netip.AddrPort, wins func() bool) (c transport.Conn, first error) {
	const leastShare = 2 * time.Second
	for i, remote := range remotes {
		if ctx.Err() != nil {
			return nil, netutil.ContextError{Err: ctx.Err()}
		}
		if veto, ok := errors.AsType[vetoError](r.vetted[remote]); ok {
			first = cmp.Or[error](first, veto)
			continue
		}
		part, cancel := ctx, context.CancelFunc(func() {})
		if deadline, ok := ctx.Deadline(); ok && i < len(remotes)-1 {
			part, cancel = context.WithTimeout(ctx, max(time.Until(deadline)/time.Duration(len(remotes)-i), leastShare))
		}
		r.trace.start(remote)
		o := r.optionsFor(remote)
		o.Wins = wins
		c, err := p.Dial(part, o)
		cancel()
		if r.trace.note(remote, err); err == nil {
			return c, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}
