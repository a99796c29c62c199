package ep

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/ofi"
)

// ErrHungUp is why an endpoint ends that this end has no more use for.
var ErrHungUp = errors.New("closed by this end")

// These say that the peer's process has ended without closing its connections.
var (
	// ErrLeft is a reset, since what it had last sent may be missing.
	ErrLeft = fmt.Errorf("the peer's process has ended: %w", syscall.ECONNRESET)
	// ErrExited takes its place if nothing is missing, and is the end of each stream.
	ErrExited = fmt.Errorf("the peer's process has exited: %w", syscall.ECONNRESET)
)

// These say why an endpoint has left its fabric, where no operation has failed at this end.
var (
	ErrPeerLostFabric = errors.New("the peer has lost the fabric")
	ErrSilentFabric   = errors.New("the peer answers by TCP, and not on the fabric")
	ErrSilentPath     = errors.New("the peer's host answers neither on the fabric nor by TCP")
)

// A BarredError says that a dial's control sockets have not got in at the TCP port.
type BarredError struct{ Err error }

func (e *BarredError) Unwrap() error { return e.Err }
func (e *BarredError) Timeout() bool { return netutil.IsTimeout(e.Err) }

func (e *BarredError) Error() string {
	return e.Err.Error() + ": a fabric is used only if its listener can be reached on the same TCP port, " +
		"so look for a firewall, a redirect or a proxy there"
}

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
