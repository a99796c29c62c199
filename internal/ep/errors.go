package ep

import (
	"os"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A FabricError is a provider's failure that broke a connection. It is an ECONNRESET.
type FabricError struct{ Err error }

func (e *FabricError) Error() string   { return "connection reset: " + e.Err.Error() }
func (e *FabricError) Unwrap() []error { return []error{syscall.ECONNRESET, e.Err} }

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
