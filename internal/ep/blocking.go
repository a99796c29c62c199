package ep

import (
	"context"
	"net/netip"
	"sync"
)

// Address resolution blocks a thread for up to two seconds when a host is
// dead. One host may take only a few of the workers, so it delays no other.
const (
	maxWorkers     = 16
	workersPerHost = 2
)

var workers = struct {
	slots chan struct{}
	mu    sync.Mutex
	hosts map[netip.Addr]*hostWorkers
}{slots: make(chan struct{}, maxWorkers), hosts: map[netip.Addr]*hostWorkers{}}

type hostWorkers struct {
	slots chan struct{}
	users int // workers.mu guards it
}

// blocking runs call, on a worker if p's calls can block. If ctx ends first,
// it returns at once, and undo gets the result of a call that succeeds later.
func blocking[T any](ctx context.Context, p *Provider, host netip.Addr, call func() (T, error), undo func(T)) (T, error) {
	if !p.spec.Resolves {
		return call()
	}
	type result struct {
		value T
		err   error
	}
	results := make(chan result)
	go func() {
		var r result
		if !onWorker(ctx, host, func() { r.value, r.err = call() }) {
			return
		}
		select {
		case results <- r:
		case <-ctx.Done():
			if r.err == nil {
				undo(r.value)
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

// onWorker runs call when a worker is free, unless ctx ends first.
func onWorker(ctx context.Context, host netip.Addr, call func()) bool {
	workers.mu.Lock()
	h := workers.hosts[host]
	if h == nil {
		h = &hostWorkers{slots: make(chan struct{}, workersPerHost)}
		workers.hosts[host] = h
	}
	h.users++
	workers.mu.Unlock()
	defer func() {
		workers.mu.Lock()
		defer workers.mu.Unlock()
		if h.users--; h.users == 0 {
			delete(workers.hosts, host)
		}
	}()

	for _, slots := range []chan struct{}{h.slots, workers.slots} {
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
