package transport

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// A Failure is one provider's reason not to carry a dial or a listener.
type Failure struct {
	Provider string
	Err      error
}

// Failures are in the order of the list of providers.
type Failures []Failure

// Err sums up why no provider worked. If only one was in a position to try,
// its error stands alone, as it would on TCP.
func (fs Failures) Err() error {
	tried := slices.DeleteFunc(slices.Clone(fs), func(f Failure) bool { return provider.IsUnavailable(f.Err) })
	switch len(tried) {
	case 0:
		return &providersError{"no usable provider: " + fs.String() + "; for plain TCP, list the provider kernel", fs}
	case 1:
		return tried[0].Err
	default:
		return &providersError{tried.String(), tried}
	}
}

// String names each reason once, after the providers that share it.
func (fs Failures) String() string {
	var b strings.Builder
	for i, f := range fs {
		b.WriteString(f.Provider)
		switch {
		case i == len(fs)-1:
			fmt.Fprintf(&b, ": %v", f.Err)
		case fs[i+1].Err.Error() == f.Err.Error():
			b.WriteString(", ")
		default:
			fmt.Fprintf(&b, ": %v; ", f.Err)
		}
	}
	return b.String()
}

// providersError gives every provider's reason, and acts as the last one's.
type providersError struct {
	text  string
	fails Failures
}

func (e *providersError) Error() string { return e.text }
func (e *providersError) Unwrap() error { return e.fails[len(e.fails)-1].Err }
func (e *providersError) Timeout() bool { return netutil.IsTimeout(e.Unwrap()) }

func (e *providersError) Temporary() bool {
	var t interface{ Temporary() bool }
	return errors.As(e.Unwrap(), &t) && t.Temporary()
}

// Is finds a memory limit whichever provider has met it.
func (e *providersError) Is(target error) bool {
	return target == budget.ErrLimit && slices.ContainsFunc(e.fails, func(f Failure) bool { return errors.Is(f.Err, target) })
}
