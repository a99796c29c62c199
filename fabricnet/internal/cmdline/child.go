package cmdline

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// exitLimit is how long a child may take to finish before it is killed.
const exitLimit = 30 * time.Second

// ErrSilentChild says that a child ended before it printed a line.
var ErrSilentChild = errors.New("the child process ended without an answer")

// Self returns a command that runs this program.
func Self(ctx context.Context, args ...string) *exec.Cmd {
	path, err := os.Executable()
	cmd := exec.CommandContext(ctx, path, args...)
	if err != nil {
		cmd.Err = err
	}
	return cmd
}

// StartChild starts cmd, and waits for the first line that it prints or for ctx
// to end. Calling stop closes the child's standard input, and waits for its exit.
func StartChild(ctx context.Context, cmd *exec.Cmd) (line string, stop func() error, err error) {
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return "", nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	stop = sync.OnceValue(func() error {
		_ = stdin.Close() // Wait reports what became of the process.
		defer time.AfterFunc(exitLimit, func() { _ = cmd.Process.Kill() }).Stop()
		return cmd.Wait()
	})
	defer context.AfterFunc(ctx, func() { _ = stop() })()
	if line, err = bufio.NewReader(stdout).ReadString('\n'); err != nil {
		return "", nil, errors.Join(cmp.Or(context.Cause(ctx), ErrSilentChild), stop())
	}
	return strings.TrimSpace(line), stop, nil
}

// UntilParentEnds returns a context that ends with standard input. A child of
// StartChild that obeys the context cannot outlive even a parent that is killed.
func UntilParentEnds(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	return ctx
}
