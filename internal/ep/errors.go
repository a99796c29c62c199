package ep

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// An UnavailableError says that a provider is absent, or cannot serve an
// address at all. The next provider in a list may.
type UnavailableError struct{ Err error }

func (e *UnavailableError) Error() string { return e.Err.Error() }
func (e *UnavailableError) Unwrap() error { return e.Err }

func unavailablef(format string, args ...any) error {
	return &UnavailableError{fmt.Errorf(format, args...)}
}

// A RejectedError is a fabricnet listener's answer that it will not take a
// connection. It is an ECONNREFUSED.
type RejectedError struct{ Reason string }

func (e *RejectedError) Error() string { return "connect: connection refused: " + e.Reason }
func (e *RejectedError) Unwrap() error { return syscall.ECONNREFUSED }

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

// A FabricError is a provider's failure that broke a connection. It is an ECONNRESET.
type FabricError struct{ Err error }

func (e *FabricError) Error() string   { return "connection reset: " + e.Err.Error() }
func (e *FabricError) Unwrap() []error { return []error{syscall.ECONNRESET, e.Err} }

// brokenBy turns a failed operation into the error that ends its connection.
func brokenBy(err error) error {
	var e *ofi.Error
	if !errors.As(err, &e) {
		return &FabricError{err}
	}
	switch errno := syscall.Errno(e.Code); {
	case errno == syscall.ETIMEDOUT:
		return errno
	case e.Code == ofi.Canceled, errno == syscall.ENOTCONN, errno == syscall.EPIPE, errno == syscall.ECONNRESET:
		return syscall.ECONNRESET
	case e.Code == ofi.Truncated:
		return Violation("a message was larger than the receive that it was granted")
	}
	return &FabricError{err}
}

// strangerError says that whatever took a dial did not answer as a listener would.
type strangerError struct {
	how string
	err syscall.Errno
}

func (e *strangerError) Error() string {
	return "connect: " + e.how + ": is a fabricnet listener with this provider there? For a plain TCP server, list the provider kernel"
}
func (e *strangerError) Unwrap() error   { return e.err }
func (e *strangerError) Timeout() bool   { return e.err.Timeout() }
func (e *strangerError) Temporary() bool { return e.err.Temporary() }

func errForeignAnswer() error {
	return &strangerError{"the server closed the connection or answered in another protocol", syscall.EPROTO}
}

func errNoAnswer() error {
	return &strangerError{fmt.Sprintf("no answer to the handshake within %v", HandshakeTimeout), syscall.ETIMEDOUT}
}

// setupError words a failure to listen or connect as package net would, where
// TCP can fail in the same way.
func setupError(call string, err error) error {
	e, ok := err.(*ofi.Error) //nolint:errorlint // A wrapped one has been explained already.
	if !ok {
		return err
	}
	switch errno := syscall.Errno(e.Code); errno {
	case syscall.ECONNREFUSED, syscall.ETIMEDOUT, syscall.ENETUNREACH, syscall.EHOSTUNREACH,
		syscall.EACCES, syscall.EPERM, syscall.EMFILE, syscall.ENFILE, syscall.EAFNOSUPPORT:
		return os.NewSyscallError(call, errno)
	case syscall.EADDRINUSE, syscall.EADDRNOTAVAIL:
		if e.Call != "fi_connect" {
			call = "bind"
		}
		return os.NewSyscallError(call, errno)
	case syscall.ENOMEM: // Queues are pinned too.
		return ring.LockedMemoryError(err)
	}
	return err
}
