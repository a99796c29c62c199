package netutil

import (
	"context"
	"errors"
	"os"
)

// A ContextError is a context's error, worded as package net words it.
type ContextError struct{ Err error }

func (e ContextError) Error() string {
	if e.Timeout() {
		return os.ErrDeadlineExceeded.Error()
	}
	return "operation was canceled"
}

func (e ContextError) Unwrap() error { return e.Err }

// Timeout reports whether the context's deadline has passed.
func (e ContextError) Timeout() bool { return errors.Is(e.Err, context.DeadlineExceeded) }

// Temporary is Timeout, as in package net.
func (e ContextError) Temporary() bool { return e.Timeout() }

// Is matches a timeout with [os.ErrDeadlineExceeded] too.
func (e ContextError) Is(target error) bool { return e.Timeout() && target == os.ErrDeadlineExceeded }

// IsTimeout is [os.IsTimeout] for an error that may be wrapped.
func IsTimeout(err error) bool {
	var t interface{ Timeout() bool }
	return errors.As(err, &t) && t.Timeout()
}
