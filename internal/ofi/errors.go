package ofi

import (
	"errors"
	"fmt"
	"syscall"
)

var (
	// ErrAgain means that the provider needs to be polled before it takes more.
	ErrAgain = errors.New("provider is busy")
	// ErrInterrupted is what Listener.Next returns after Interrupt.
	ErrInterrupted = errors.New("listener interrupted")
)

// A Code is a libfabric error number. Those below 256 are the system's.
type Code int32

// The codes that callers tell apart.
const (
	Canceled  Code = 125 // FI_ECANCELED: flushed when the connection ended
	NoData    Code = 61  // FI_ENODATA: no provider or device matches
	Truncated Code = 265 // FI_ETRUNC: a message was larger than its receive

	firstOwnCode Code = 256
)

// Error is a failed libfabric call. It unwraps to a [syscall.Errno] if the
// code is one.
type Error struct {
	Call string
	Code Code
}

func (e *Error) Error() string {
	if e.Code < firstOwnCode {
		return e.Call + ": " + syscall.Errno(e.Code).Error()
	}
	return fmt.Sprintf("%s: %s (libfabric error %d)", e.Call, e.Code.text(), e.Code)
}

func (e *Error) Unwrap() error {
	if e.Code < firstOwnCode {
		return syscall.Errno(e.Code)
	}
	return nil
}
