package fabricnet

import (
	"context"
	"errors"
	"os"

	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// The errors of dialing and listening match these with [errors.Is], as well as
// the error numbers that TCP would give.
var (
	// ErrUnavailable means that no listed provider could even try: each is absent
	// from this host, or cannot carry the address. [ProviderInfo.Err] matches it too.
	ErrUnavailable = provider.ErrUnavailable

	// ErrBacklogFull means that the listener has as many connections waiting for
	// Accept as it takes. A later dial may succeed.
	ErrBacklogFull = wire.ErrBacklog

	// ErrMemoryLimit means that this process or the listener's has reached
	// [SetMemoryLimit] or its locked-memory limit.
	ErrMemoryLimit = ring.ErrLimit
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
