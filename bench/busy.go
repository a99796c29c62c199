package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"time"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

const (
	busyChild = "busy-child"
	busyProcs = 2
	// busyLimit ends the computing if a trial never stops it.
	busyLimit = 10 * time.Minute
)

var errBusyLimit = fmt.Errorf("gave up computing after %v", busyLimit)

func busyWorkloads() []bench.Workload {
	child := func() *exec.Cmd { return cmdline.Self(context.Background(), busyChild) }
	return []bench.Workload{
		withinBusyLimit(roundTripsWith("busy-host", "64 B round trip, another process on every core", busyHost(child))),
		withinBusyLimit(with(workload.Stream("busy-upload", "1 MiB writes to a server that computes on both its Ps", 1<<20), busyServer)),
		withinBusyLimit(with(workload.Stream("busy-stream-small", "64 B writes to a server that computes on both its Ps", 64), busyServer)),
	}
}

// withinBusyLimit refuses a trial that might outlast the computing, and so give a wrong figure.
func withinBusyLimit(w bench.Workload) bench.Workload {
	client := w.Client
	w.Client = func(s *bench.Session) (bench.Sample, error) {
		if s.Duration > busyLimit/2 {
			return bench.Sample{}, bench.Shortfall(fmt.Sprintf("cores are not kept busy for a --duration above %v", busyLimit/2))
		}
		return client(s)
	}
	return w
}

func nothingToUndo() error { return nil }

// busyServer gives the server busyProcs Ps, and computes on all of them.
func busyServer(_ context.Context, end bench.End) (undo func() error, err error) {
	if !end.Server {
		return nothingToUndo, nil
	}
	before := runtime.GOMAXPROCS(busyProcs)
	stop := startGoroutines(busyProcs, compute)
	return func() error {
		defer runtime.GOMAXPROCS(before)
		return stop()
	}, nil
}

// busyHost returns a set-up that runs one child on each host, to call keepHostBusy.
func busyHost(child func() *exec.Cmd) bench.SetUp {
	return func(ctx context.Context, end bench.End) (undo func() error, err error) {
		if !end.Server && !end.Remote {
			return nothingToUndo, nil
		}
		_, stop, err := cmdline.StartChild(ctx, child())
		if err != nil {
			return nil, fmt.Errorf("the busy process did not start computing: %w", err)
		}
		return func() error {
			if err := stop(); err != nil {
				return fmt.Errorf("the busy process ended before the trial did: %w", err)
			}
			return nil
		}, nil
	}
}

// keepHostBusy computes on every core until the parent lets go, and prints a line once it has begun.
func keepHostBusy(ctx context.Context, _ []string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, busyLimit, errBusyLimit)
	defer cancel()
	// The spare P notices the parent's end without waiting for a preemption.
	runtime.GOMAXPROCS(runtime.NumCPU() + 1)
	stop := startGoroutines(runtime.NumCPU(), compute)
	if err := cmdline.Output("busy\n"); err != nil {
		return errors.Join(err, stop())
	}
	<-cmdline.UntilParentEnds(ctx).Done()
	return errors.Join(context.Cause(ctx), stop()) // A signal or the limit spoils the trial.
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
