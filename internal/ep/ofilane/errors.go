package ofilane

import (
	"errors"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/wire"
)

var errPostRefused = errors.New("the adapter refuses operations that it has room for, and libfabric hides its reason: " +
	"see the kernel's log, or set FI_LOG_LEVEL=warn")

// errEnded is why a pair ends whose peer has said that it would.
var errEnded = errors.New("the peer has ended the endpoint")

// socketError turns the failure of a control socket into the error that its connections would get.
func socketError(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && !errors.As(err, new(*wire.ProtocolError)) {
		return errno
	}
	return err
}

// failure returns why an operation has failed.
func (l *Lane) failure(call string, c ofi.Completion) error {
	err := &ofi.Error{Call: call, Code: c.Code}
	if c.Code != ofi.Canceled { // Every posted operation is flushed when a connection ends.
		err.Detail = l.shard.Domain().Explain(c)
	}
	return brokenBy(err)
}

// brokenBy turns a failed operation into the error that its connections would get.
func brokenBy(err error) error {
	var e *ofi.Error
	if !errors.As(err, &e) {
		return &ep.FabricError{Err: err}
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
	return &ep.FabricError{Err: err}
}
