package bench

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	tickPeriod = 200 * time.Microsecond
	// busyLimit ends the computing if a trial never stops it.
	busyLimit = 10 * time.Minute
)

var errBusyLimit = fmt.Errorf("gave up computing after %v", busyLimit)

// startBackground starts the work that sp puts beside a trial in this process
// and on this host. An error from stop means that the work ended too soon.
func (sp spec) startBackground(ctx context.Context, busy BusyCommand) (stop func() error, err error) {
	var stops []func() error
	if sp.BusyHost {
		stop, err := startBusyProcess(ctx, busy)
		if err != nil {
			return nil, err
		}
		stops = append(stops, stop)
	}
	if sp.BusyServer {
		stops = append(stops, startGoroutines(busyProcs, compute))
	}
	if sp.Ticker {
		stops = append(stops, startGoroutines(1, tick))
	}
	return func() (err error) {
		for _, stop := range stops {
			err = errors.Join(err, stop())
		}
		return err
	}, nil
}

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

// compute never blocks, yields or allocates, so only preemption interrupts it.
func compute(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, busyLimit)
	defer cancel()
	var sum [sha256.Size]byte
	for limited.Err() == nil {
		sum = sha256.Sum256(sum[:])
	}
	if ctx.Err() == nil {
		return errBusyLimit
	}
	return nil
}

func tick(ctx context.Context) error {
	ticker := time.NewTicker(tickPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}
