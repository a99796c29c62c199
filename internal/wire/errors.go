package wire

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/budget"
)

// A RejectedError is a fabricnet listener's answer that it will not take a
// connection. It is an ECONNREFUSED or, if the dialer's port is taken, an EADDRINUSE.
type RejectedError struct {
	Kind   Kind
	Reason string
	// NoPlain is set if the listener has the TCP port, and serves no plain client there.
	NoPlain bool
}

// Rejected returns the error for a refusal.
func Rejected(kind Kind) error { return &RejectedError{Kind: kind, Reason: kind.Reason()} }

func (e *RejectedError) Error() string { return fmt.Sprintf("connect: %v: %s", e.Unwrap(), e.Reason) }

func (e *RejectedError) Unwrap() error {
	if e.Kind == RefusedPort {
		return syscall.EADDRINUSE
	}
	return syscall.ECONNREFUSED
}

// ErrBacklog matches a refusal for a full backlog.
var ErrBacklog = errors.New("the listener's backlog is full")

// BacklogRemedy follows the text of [ErrBacklog].
const BacklogRemedy = "it has to call Accept sooner or raise ListenConfig.Backlog"

// Is reports whether target is [ErrBacklog] or [budget.ErrLimit], and the reason for the refusal.
func (e *RejectedError) Is(target error) bool {
	return target == ErrBacklog && e.Kind == RefusedBacklog || target == budget.ErrLimit && e.Kind == RefusedMemory
}

// A Refusal is a [RejectedError] as the listener sees it.
type Refusal Kind

func (r Refusal) Error() string { return Kind(r).Reason() }

// RefusalFor returns the verdict for a client whose endpoint could not be set up.
func RefusalFor(err error) Kind {
	if errors.Is(err, syscall.ENOMEM) {
		return RefusedMemory
	}
	return RefusedResources
}

// ConcernsProvider reports whether the listener may take the connection on another
// provider. A full backlog is its program's doing, and a port is the dialer's on all of them.
func (e *RejectedError) ConcernsProvider() bool {
	return e.Kind != RefusedBacklog && e.Kind != RefusedPort
}

// A ProtocolError says how a peer broke the wire protocol. Its connection is
// reset, so it is an ECONNRESET.
type ProtocolError struct{ What string }

func (e *ProtocolError) Error() string {
	return "connection reset: the peer broke the fabricnet protocol: " + e.What
}
func (e *ProtocolError) Unwrap() error { return syscall.ECONNRESET }

// Violation returns a *ProtocolError.
func Violation(format string, args ...any) error {
	return &ProtocolError{fmt.Sprintf(format, args...)}
}

// strangerError says that whatever took a dial did not answer as a listener would.
type strangerError struct {
	how string
	err syscall.Errno
}

func (e *strangerError) Error() string {
	return "connect: " + e.how + ": is a fabricnet listener with this provider there? For a plain TCP server, list the provider kernel too"
}
func (e *strangerError) Unwrap() error   { return e.err }
func (e *strangerError) Timeout() bool   { return e.err.Timeout() }
func (e *strangerError) Temporary() bool { return e.err.Temporary() }

// ErrForeignAnswer ends a dial whose answer was not a greeting.
var ErrForeignAnswer error = &strangerError{"the server closed the connection or answered in another protocol", syscall.EPROTO}

// HandshakeTimeout bounds the setting up of a connection, on both ends.
const HandshakeTimeout = 10 * time.Second

// ErrNoAnswer ends a dial that got no answer in time.
var ErrNoAnswer error = &strangerError{"no answer to the handshake within " + HandshakeTimeout.String(), syscall.ETIMEDOUT}
