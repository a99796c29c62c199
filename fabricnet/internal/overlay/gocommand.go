package overlay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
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
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) } // It then ends what it has started.
	return cmd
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
