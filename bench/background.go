package main

import (
	"cmp"
	"context"
	"sync"
)

// startGoroutines returns once n goroutines run work.
func startGoroutines(n int, work func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	errs := make([]error, n)
	var started, running sync.WaitGroup
	started.Add(n)
	for i := range n {
		running.Go(func() {
			started.Done()
			errs[i] = work(ctx)
		})
	}
	started.Wait()
	return func() error {
		cancel()
		running.Wait()
		return cmp.Or(errs...)
	}
}
