package overlay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// A goCommand is one way to run the go command.
type goCommand struct {
	path, dir string
	env       []string // beside the process's own
}

func (g goCommand) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, cmp.Or(g.path, "go"), args...)
	cmd.Dir, cmd.Stderr = g.dir, os.Stderr
	cmd.Env = append(cmd.Environ(), g.env...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) } // It then ends what it has started.
	return cmd
}

// goJSON returns the objects that a go command prints.
func goJSON[T any](ctx context.Context, g goCommand, args ...string) (objects []T, err error) {
	out, err := g.command(ctx, args...).Output()
	for decoder := json.NewDecoder(bytes.NewReader(out)); err == nil && decoder.More(); {
		objects = append(objects, *new(T))
		err = decoder.Decode(&objects[len(objects)-1])
	}
	if err != nil {
		return nil, fmt.Errorf("go %s: %w", strings.Join(args[:2], " "), err)
	}
	return objects, nil
}
