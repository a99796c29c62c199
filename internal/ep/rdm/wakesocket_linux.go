package rdm

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A wakeSocket adds an endpoint's control socket to its domain: bytes on the
// socket end Sleep, and the socket's end is a Disconnected event.
type wakeSocket struct {
	ofi.Domain
	fd       int // It is -1 before the endpoint starts and after it ends.
	endpoint uintptr
	buf      [64]byte
}

func (w *wakeSocket) attached() bool { return w.fd >= 0 }

// attach takes a descriptor for the socket that Go's poller does not have.
func (w *wakeSocket) attach(cs *control) error {
	raw, err := cs.Conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	var fd int
	var dupErr error
	if err := raw.Control(func(from uintptr) { fd, dupErr = unix.FcntlInt(from, unix.F_DUPFD_CLOEXEC, 0) }); err != nil {
		return err
	}
	if dupErr != nil {
		return os.NewSyscallError("dup", dupErr)
	}
	if err := w.Watch(fd); err != nil {
		_ = unix.Close(fd)
		return err
	}
	w.fd = fd
	return nil
}

func (w *wakeSocket) detach() {
	if w.attached() {
		// A forked child could keep it in the epoll set, and the peer waiting.
		_ = unix.Shutdown(w.fd, unix.SHUT_RDWR)
		w.Unwatch(w.fd)
		_ = unix.Close(w.fd)
		w.fd = -1
	}
}

// write wakes the peer. A failure shows as an event, or means that the peer
// has unread bytes to wake it already.
func (w *wakeSocket) write(p []byte) {
	if w.attached() {
		_ = unix.Send(w.fd, p, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	}
}

// read passes what the peer has written to use, and reports its hanging up.
func (w *wakeSocket) read(use func([]byte)) (ofi.Event, bool) {
	if !w.attached() {
		return ofi.Event{}, false
	}
	n, err := unix.Read(w.fd, w.buf[:])
	switch {
	case n > 0:
		use(w.buf[:n])
		return ofi.Event{Kind: ofi.Woken}, n == len(w.buf) // After a short read, Ready tells if the end follows.
	case err == unix.EAGAIN || err == unix.EINTR: //nolint:errorlint // They are bare.
		return ofi.Event{}, false
	}
	w.detach()
	return ofi.Event{Kind: ofi.Disconnected, Endpoint: w.endpoint}, true
}
