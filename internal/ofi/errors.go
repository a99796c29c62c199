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
	// Detail is the provider's own reason, if it has given one. libfabric reports
	// most of an adapter's failures as EIO, which alone tells an operator nothing.
	Detail string
}

func (e *Error) Error() string {
	text := e.Call + ": " + syscall.Errno(e.Code).Error()
	if e.Code >= firstOwnCode {
		text = fmt.Sprintf("%s: %s (libfabric error %d)", e.Call, e.Code.text(), e.Code)
	}
	if e.Detail != "" {
		text += " (" + e.Detail + ")"
	}
	return text
}

// Timeout and Temporary answer as the error number does. A *net.OpError asks only
// its own cause, and does not unwrap that.
func (e *Error) Timeout() bool   { return syscall.Errno(e.Code).Timeout() }
func (e *Error) Temporary() bool { return syscall.Errno(e.Code).Temporary() }

func (e *Error) Unwrap() error {
	if e.Code < firstOwnCode {
		return syscall.Errno(e.Code)
	}
	return nil
}

// addsToCode reports whether a provider's own number says more than libfabric's code.
func addsToCode(providerCode int32, code Code) bool {
	return providerCode != 0 && providerCode != int32(code) && providerCode != -int32(code)
}

func providerDetail(providerCode int32, text string) string {
	return fmt.Sprintf("provider error %d: %s", providerCode, text)
}
