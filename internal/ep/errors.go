package ep

import (
	"errors"
	"os"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A FabricError is a provider's failure that broke a connection. It is an ECONNRESET.
type FabricError struct{ Err error }

func (e *FabricError) Error() string   { return "connection reset: " + e.Err.Error() }
func (e *FabricError) Unwrap() []error { return []error{syscall.ECONNRESET, e.Err} }

var errPostRefused = errors.New("the adapter refuses operations that it has room for, and libfabric hides its reason: " +
	"see the kernel's log, or set FI_LOG_LEVEL=warn")

// failure returns the error that ends the connections of e, whose operation has failed.
func (e *Endpoint) failure(call string, c ofi.Completion) error {
	err := &ofi.Error{Call: call, Code: c.Code}
	if c.Code != ofi.Canceled { // Every posted operation is flushed when a connection ends.
		err.Detail = e.shard.Domain().Explain(c)
	}
	return brokenBy(err)
}

// brokenBy turns a failed operation into the error that ends its connection.
func brokenBy(err error) error {
	var e *ofi.Error
	if !errors.As(err, &e) {
		return &FabricError{err}
	}
	switch errno := syscall.Errno(e.Code); {
	case errno == syscall.ETIMEDOUT && e.Detail != "":
		return e
	case errno == syscall.ETIMEDOUT:
		return errno
	case e.Code == ofi.Canceled, errno == syscall.ENOTCONN, errno == syscall.EPIPE, errno == syscall.ECONNRESET:
		return syscall.ECONNRESET
	case e.Code == ofi.Truncated:
		return wire.Violation("a message was larger than the receive that it was granted")
	}
	return &FabricError{err}
}

// SetupError words a failure to listen or connect as package net would, where
// TCP can fail in the same way.
func SetupError(call string, err error) error {
	e, ok := err.(*ofi.Error) //nolint:errorlint // A wrapped one has been explained already.
	if !ok {
		return err
	}
	switch errno := syscall.Errno(e.Code); errno {
	case syscall.ECONNREFUSED, syscall.ETIMEDOUT, syscall.ENETUNREACH, syscall.EHOSTUNREACH,
		syscall.EACCES, syscall.EPERM, syscall.EMFILE, syscall.ENFILE, syscall.EAFNOSUPPORT:
		if e.Detail != "" { // Package net's wording has no room for the provider's reason.
			return e
		}
		return os.NewSyscallError(call, errno)
	case syscall.EADDRINUSE, syscall.EADDRNOTAVAIL:
		if e.Call != "fi_connect" {
			call = "bind"
		}
		return os.NewSyscallError(call, errno)
	case syscall.ENOMEM: // Queues are pinned too.
		return budget.LockedMemoryError(budget.ProcessLocks{}, err)
	}
	return err
}
