package main

import (
	"context"
	"fmt"
	"runtime"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

const manyProcs = 192

func procsWorkloads() []bench.Workload {
	list := []bench.Workload{
		roundTripsWith("one-proc", "64 B round trip, GOMAXPROCS=1", procs(1)),
		roundTripsWith("many-procs", "64 B round trip, GOMAXPROCS=192", procs(manyProcs)),
		with(workload.HTTP("many-procs-http", "net/http, 1 client, GOMAXPROCS=192", 1, 1<<10), procs(manyProcs)),
	}
	if runtime.GOOS == "linux" {
		list = append(list, roundTripsWith("one-core", "64 B round trip, both on one core", oneCore))
	}
	return list
}

func with(w bench.Workload, setUp bench.SetUp) bench.Workload {
	w.SetUp = setUp
	return w
}

// roundTripsWith returns the roundtrip workload in processes that setUp has changed.
func roundTripsWith(name, about string, setUp bench.SetUp) bench.Workload {
	return with(workload.RoundTrips(name, about, 64), setUp)
}

// procs returns a set-up that gives both processes n Ps.
func procs(n int) bench.SetUp {
	return func(context.Context, bench.End) (undo func() error, err error) {
		before := runtime.GOMAXPROCS(n)
		return func() error {
			runtime.GOMAXPROCS(before)
			return nil
		}, nil
	}
}

// oneCore also sets one P, which the runtime would do by itself up to a second later.
func oneCore(context.Context, bench.End) (undo func() error, err error) {
	before := runtime.GOMAXPROCS(0)
	unpin, err := pin()
	if err != nil {
		return nil, fmt.Errorf("cannot pin to one core (leave that workload out with --run): %w", err)
	}
	runtime.GOMAXPROCS(1)
	return func() error {
		runtime.GOMAXPROCS(before)
		return unpin()
	}, nil
}
