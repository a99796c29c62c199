package stream

import (
	"io"
	"os"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// An ending is how far each end has got in closing a stream. It words the errors as Linux would.
type ending struct {
	shutRead, shutWrite bool  // CloseRead or CloseWrite has been called, or Close.
	flags, sentFlags    uint8 // the closing flags that are to go out, and those that have

	peerFinished bool // The peer's last byte has arrived.
	peerClosed   bool // The peer reads no more either.

	// err is why no more frames will come, once that is so.
	err      error
	reported bool // A call has returned err.
	bounced  bool // Data has been written that a closed peer never read.
}

func (e *ending) closeRead()  { e.shutRead = true }
func (e *ending) closeWrite() { e.shutWrite, e.flags = true, e.flags|wire.FlagFin }

// close takes whether any data is unread. As on Linux, the peer then learns that not all it wrote was read.
func (e *ending) close(unread bool) {
	e.shutRead, e.shutWrite, e.flags = true, true, wire.FlagFin|wire.FlagClosed
	if unread {
		e.flags = e.sentFlags&wire.FlagFin | wire.FlagReset
	}
}

func (e *ending) flagsDue() bool { return e.flags != e.sentFlags }

func (e *ending) takeFlags() uint8 {
	e.sentFlags = e.flags
	return e.flags
}

// check returns an error for a frame that may not come any more.
func (e *ending) check(payload int) error {
	if e.peerFinished && payload > 0 {
		return wire.Violation("it sent data after FIN")
	}
	return nil
}

// notePeer takes the flags of a frame.
func (e *ending) notePeer(flags uint8) {
	if flags&wire.FlagReset != 0 {
		e.bounced = true
		return
	}
	e.peerClosed = e.peerClosed || flags&wire.FlagClosed != 0
	e.peerFinished = e.peerFinished || flags&(wire.FlagFin|wire.FlagClosed) != 0
}

func (e *ending) end(err error) { e.err = err }

// receiving reports whether further bytes may come for the reader.
func (e *ending) receiving() bool { return !e.shutRead && !e.peerFinished && e.err == nil }

// peerGone reports whether the peer has closed in good order. Disconnecting
// after FIN counts, as a process's exit does on TCP.
func (e *ending) peerGone() bool {
	return e.peerFinished && (e.peerClosed || e.err == syscall.ECONNRESET) //nolint:errorlint // Wrapped, it is a fault.
}

// mayBounce reports whether a write is the first after the peer's Close. On TCP
// that one succeeds, and crypto/tls counts on it to send its closing alert.
func (e *ending) mayBounce() bool { return e.peerGone() && !e.shutWrite && !e.bounced }

func (e *ending) bounce() { e.bounced = true }

// readError returns the error for a read that finds no bytes, or nil if it has to wait.
func (e *ending) readError() error {
	switch {
	case e.shutRead || e.peerFinished:
		return io.EOF
	case e.err != nil:
		e.reported = true
		return syscallError("read", e.err)
	}
	return nil
}

// writeError returns the error for a write that does not bounce.
func (e *ending) writeError() error {
	switch {
	case e.err != nil && !e.peerGone() && (!e.reported || e.err != syscall.ECONNRESET): //nolint:errorlint // As above.
		e.reported = true
		return syscallError("write", e.err)
	case e.err != nil || e.shutWrite || e.peerClosed:
		e.bounced = true
		return syscallError("write", syscall.EPIPE)
	}
	return nil
}

// shutdownError is what shutdown says on a connection that has ended.
func (e *ending) shutdownError() error {
	if e.err != nil && !e.peerGone() || e.bounced && e.peerGone() || e.shutWrite && e.peerFinished {
		return syscallError("shutdown", syscall.ENOTCONN)
	}
	return nil
}

// syscallError wraps an errno as the system call's would be.
func syscallError(call string, err error) error {
	if _, ok := err.(syscall.Errno); ok { //nolint:errorlint // Others explain themselves.
		return os.NewSyscallError(call, err)
	}
	return err
}
