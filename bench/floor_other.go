//go:build !linux

package main

import (
	"context"
	"errors"
	"os/exec"
)

func startIsolated(*exec.Cmd) error { return errors.ErrUnsupported }

// runPingPong needs a network namespace, which only Linux has.
func runPingPong(context.Context, []string) error { return errors.ErrUnsupported }
