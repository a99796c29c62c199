package overlay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// A goCommand is one way to run the go command.
type goCommand struct {
	path, dir string
	env       []string // beside the process's own
}

func (g goCommand) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, cmp.Or(g.path, "go"), args...)
	cmd.Dir = g.dir
	cmd.Env = append(cmd.Environ(), g.env...)
	return cmd
}

// run gives the command this process's files and signals.
func (g goCommand) run(args ...string) error {
	cmd := g.command(context.Background(), args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	signals, ended := make(chan os.Signal, 1), make(chan error)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case s := <-signals:
			_ = cmd.Process.Signal(s) // It may just have ended.
		case err := <-ended:
			return err
		}
	}
}

// output has what the command says to standard error only in its own error.
func (g goCommand) output(ctx context.Context, args ...string) ([]byte, error) {
	out, err := g.command(ctx, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("go %s has failed: %s", args[0], bytes.TrimSpace(exit.Stderr))
	}
	return out, err
}

// goJSON returns the objects that a go command prints.
func goJSON[T any](ctx context.Context, g goCommand, args ...string) (objects []T, err error) {
	out, err := g.output(ctx, args...)
	for decoder := json.NewDecoder(bytes.NewReader(out)); err == nil && decoder.More(); {
		objects = append(objects, *new(T))
		err = decoder.Decode(&objects[len(objects)-1])
	}
	return objects, err
}
