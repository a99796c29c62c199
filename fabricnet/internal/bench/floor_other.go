//go:build !linux

package bench

import (
	"context"
	"errors"
	"os/exec"
)

func startIsolated(*exec.Cmd) error { return errors.ErrUnsupported }

// PingPong needs a network namespace, which only Linux has.
func PingPong(context.Context, []string) error { return errors.ErrUnsupported }
