package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
)

// A BusyCommand returns a command that calls KeepBusy with its standard input
// and output.
type BusyCommand func(context.Context) *exec.Cmd

// KeepBusy computes on every core, and writes a line to ready once it does. It
// returns nil when parent ends, as a pipe does with the process that holds it.
func KeepBusy(ctx context.Context, parent io.Reader, ready io.Writer) error {
	ctx, cancel := context.WithTimeoutCause(ctx, busyLimit, errBusyLimit)
	defer cancel()
	released := make(chan error, 1)
	go func() {
		_, err := io.Copy(io.Discard, parent)
		released <- err
	}()

	// The spare P notices the parent's end without waiting for a preemption.
	runtime.GOMAXPROCS(runtime.NumCPU() + 1)
	stop := startGoroutines(runtime.NumCPU(), compute)
	if _, err := fmt.Fprintln(ready, "busy"); err != nil {
		return errors.Join(err, stop())
	}
	select {
	case err := <-released:
		return errors.Join(err, stop())
	case <-ctx.Done():
		return errors.Join(context.Cause(ctx), stop())
	}
}

// startBusyProcess returns once another process keeps every core busy.
func startBusyProcess(ctx context.Context, busy BusyCommand) (stop func() error, err error) {
	if busy == nil {
		return nil, errors.New("no command keeps the cores busy")
	}
	cmd := busy(ctx)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the busy process: %w", err)
	}
	stop = func() error {
		_ = stdin.Close() // Wait reports what became of the process.
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("the busy process ended before the trial did: %w", err)
		}
		return nil
	}
	if _, err := io.ReadFull(stdout, make([]byte, 1)); err != nil {
		return nil, errors.Join(errors.New("the busy process did not start computing"), stop())
	}
	return stop, nil
}
