package bench

import (
	"math"
	"sync"
	"time"
)

// A Load works for about d, and at least once.
type Load func(d time.Duration) (Sample, error)

// A Sample is what one call of a Load did.
type Sample struct {
	Ops      int
	Elapsed  time.Duration
	P50, P99 time.Duration // are of an operation, and zero for streams
	Usage    Usage         // sums both processes
	Detail   any           // is for the workload's Summarize
}

// An Op is one operation of a Load.
type Op func() error

// Repeat returns a load that calls each of ops in a loop of its own.
func Repeat(ops ...Op) Load { return RepeatUpTo(math.MaxInt, ops...) }

// RepeatUpTo is Repeat with a limit on the calls of each loop. One reading of
// the clock ends an operation and starts the next.
func RepeatUpTo(limit int, ops ...Op) Load {
	type worker struct {
		times Histogram
		err   error
	}
	workers := make([]worker, len(ops))
	return func(d time.Duration) (Sample, error) {
		var running sync.WaitGroup
		start := time.Now()
		for i, op := range ops {
			w := &workers[i]
			running.Go(func() {
				for last := time.Since(start); w.err == nil; {
					w.err = op()
					now := time.Since(start)
					w.times.Add(now - last)
					last = now
					if now >= d || w.times.count >= limit {
						return
					}
				}
			})
		}
		running.Wait()
		elapsed := time.Since(start)

		var all Histogram
		for i := range workers {
			if err := workers[i].err; err != nil {
				return Sample{}, err
			}
			all.take(&workers[i].times)
		}
		return all.Sample(elapsed), nil
	}
}
