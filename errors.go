package fabricnet

import (
	"context"
	"errors"
	"os"
)

// contextError is a context's error, worded as package net words it.
type contextError struct{ err error }

func (e contextError) Error() string {
	if e.Timeout() {
		return os.ErrDeadlineExceeded.Error()
	}
	return "operation was canceled"
}

func (e contextError) Unwrap() error   { return e.err }
func (e contextError) Timeout() bool   { return errors.Is(e.err, context.DeadlineExceeded) }
func (e contextError) Temporary() bool { return e.Timeout() }

func (e contextError) Is(target error) bool { return e.Timeout() && target == os.ErrDeadlineExceeded }

// outageError tells Accept's caller that no provider is serving. It is
// temporary because the listener keeps trying to bind again.
type outageError struct{ error }

func (e outageError) Unwrap() error { return e.error }
func (outageError) Temporary() bool { return true }
