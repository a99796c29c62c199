package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"

	"github.com/fabricnet/fabricnet"
)

// A FreshCommand returns a command that calls RunFresh with its standard input
// and output.
type FreshCommand func(context.Context) *exec.Cmd

// A job is what a fresh process is asked to do. One of its fields is set.
type job struct {
	Listen string  `json:",omitzero"` // serve one client on this host
	Idle   idleJob `json:",omitzero"`
}

// A jobResult is a fresh process's only answer.
type jobResult struct {
	Error     string     `json:",omitzero"`
	Shortfall shortfall  `json:",omitzero"`
	Port      string     `json:",omitzero"`
	Idle      idleResult `json:",omitzero"`
}

// RunFresh reads a job from parent and writes its result to out. It gives up
// when parent ends, as a pipe does with the process that holds it.
func RunFresh(ctx context.Context, config fabricnet.Config, parent io.Reader, out io.Writer) error {
	var j job
	if err := json.NewDecoder(parent).Decode(&j); err != nil {
		return fmt.Errorf("not a job from 'fabricnet bench': %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, parent)
		cancel()
	}()
	if j.Listen != "" {
		return serveFresh(ctx, config, j.Listen, out)
	}

	idle, err := j.Idle.run(ctx, config)
	result := jobResult{Idle: idle}
	if err != nil && !errors.As(err, &result.Shortfall) {
		result.Error = err.Error()
	}
	return json.NewEncoder(out).Encode(result)
}

func serveFresh(ctx context.Context, config fabricnet.Config, host string, out io.Writer) error {
	ln, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return err
	}
	defer ln.Close()
	defer context.AfterFunc(ctx, func() { _ = ln.Close() })()
	if err := json.NewEncoder(out).Encode(jobResult{Port: strconv.Itoa(ln.Addr().(*net.TCPAddr).Port)}); err != nil {
		return err
	}
	c, err := ln.Accept()
	if err != nil {
		return err
	}
	return (&Server{Config: config}).Serve(ctx, c)
}

// start gives j to a fresh process, and returns once that has answered.
func (command FreshCommand) start(ctx context.Context, j job) (result jobResult, stop func() error, err error) {
	if command == nil {
		return result, nil, errors.New("no command starts a fresh process")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			cancel()
		}
	}()
	cmd := command(ctx)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return result, nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return result, nil, err
	}
	// Cancel asks it to finish, and WaitDelay kills it if it does not.
	cmd.Cancel, cmd.WaitDelay = stdin.Close, stallLimit/2
	if err := cmd.Start(); err != nil {
		return result, nil, fmt.Errorf("start a fresh process: %w", err)
	}
	stop = func() error {
		cancel()
		if err := cmd.Wait(); err != nil && !errors.Is(err, ctx.Err()) {
			return fmt.Errorf("fresh process: %w", err)
		}
		return nil
	}

	if err = json.NewEncoder(stdin).Encode(j); err == nil {
		err = json.NewDecoder(stdout).Decode(&result)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("no answer from a fresh process: %w", err)
	case result.Error != "":
		err = errors.New(result.Error)
	case result.Shortfall != "":
		err = result.Shortfall
	default:
		return result, stop, nil
	}
	return result, nil, errors.Join(err, stop())
}
