package provider

import (
	"context"
	"net/netip"
	"sync"
)

// A Limiter bounds the calls that run at once. One host may take only a few of
// its slots, so that it delays no other.
type Limiter struct {
	slots   chan struct{}
	perHost int
	mu      sync.Mutex
	hosts   map[netip.Addr]*hostSlots
}

type hostSlots struct {
	slots chan struct{}
	users int // Limiter.mu guards it
}

// NewLimiter returns a Limiter with that many slots in all, and for each host.
func NewLimiter(total, perHost int) *Limiter {
	return &Limiter{slots: make(chan struct{}, total), perHost: perHost, hosts: map[netip.Addr]*hostSlots{}}
}

// Blocking runs call, on a worker if p's calls can block. It is then [Detached]
// too, unless it needs the caller's thread for its network namespace.
func Blocking[T any](ctx context.Context, p *Provider, host netip.Addr, call func() (T, error), undo func(T)) (T, error) {
	if !p.ResolveBlocks {
		return call()
	}
	onWorker := func() (value T, err error) {
		if !p.Set.resolvers.Run(ctx, host, func() { value, err = call() }) {
			err = ctx.Err()
		}
		return value, err
	}
	if p.Set.ForeignNamespace() != "" {
		return onWorker()
	}
	return Detached(ctx, onWorker, undo)
}

// Detached runs call on a goroutine of its own. If ctx ends first, it returns
// at once, and undo gets the result of a call that succeeds later.
func Detached[T any](ctx context.Context, call func() (T, error), undo func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	results := make(chan result)
	go func() {
		value, err := call()
		select {
		case results <- result{value, err}:
		case <-ctx.Done():
			if err == nil {
				undo(value)
			}
		}
	}()
	select {
	case r := <-results:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, ctx.Err()
	}
}

// Run runs call when a slot is free, unless ctx ends first.
func (l *Limiter) Run(ctx context.Context, host netip.Addr, call func()) bool {
	if ctx.Err() != nil { // The selects below would pick at random.
		return false
	}
	l.mu.Lock()
	h := l.hosts[host]
	if h == nil {
		h = &hostSlots{slots: make(chan struct{}, l.perHost)}
		l.hosts[host] = h
	}
	h.users++
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		h.users--
		if h.users == 0 {
			delete(l.hosts, host)
		}
	}()

	for _, slots := range []chan struct{}{h.slots, l.slots} {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-ctx.Done():
			return false
		}
	}
	call()
	return true
}
