//go:build linux

package nethook

import (
	"cmp"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/stream"
)

// firstShown is the size of gRPC's reads. What a reader leaves has been copied in vain.
const firstShown = 32 << 10

// A rawRead is one call of [syscall.RawConn.Read]. It shows the program's function a copy of the unread
// bytes, and takes as read those that are gone from the socket afterwards.
type rawRead struct {
	from stream.Reader
	f    func(fd uintptr) bool

	seen int // bytes that are not enough for the function
	// These are the outcome of its last call.
	shown, taken int
	done         bool
}

func (r *rawRead) run(p pair) error {
	if state, err := r.from.Peek(false); err != nil || state == stream.Quiet && r.f(uintptr(p.shown)) {
		return err
	}
	for declines := 1; ; declines++ {
		err := r.show(p, r.seen, false)
		ended := errors.Is(err, io.EOF)
		if ended {
			err = r.showEnd()
		}
		switch {
		case err != nil, r.done:
			return err
		case r.taken > 0:
			r.seen, declines = 0, 0
		case declines < mostDeclines:
		case ended: // On TCP the call would now wait for ever.
			return io.ErrUnexpectedEOF
		case r.shown <= r.seen:
			return errDeclined
		default:
			r.seen = r.shown
		}
	}
}

// show waits for more than so many bytes, and calls the function with as many as the socket holds.
func (r *rawRead) show(p pair, beyond int, last bool) error {
	var failed error
	err := r.from.Show(beyond, &r.taken, func(data []byte) {
		if r.shown, failed = unix.Write(p.own, data[:min(len(data), max(firstShown, 2*r.seen))]); failed == nil {
			r.call(p, last)
		}
	})
	return cmp.Or(err, os.NewSyscallError("write", failed))
}

// showEnd shows the end of the stream, behind the bytes that the function has seen. That uses a pair of sockets up.
func (r *rawRead) showEnd() error {
	var last passage
	defer last.close()
	return last.use(unix.SHUT_WR, func(p pair) error {
		if r.seen > 0 {
			return r.show(p, r.seen-1, true)
		}
		r.shown = 0
		r.call(p, true)
		return nil
	})
}

// call empties the socket even if the function panics, or a later call would repeat bytes.
func (r *rawRead) call(p pair, last bool) {
	if last {
		_ = unix.Shutdown(p.own, unix.SHUT_WR) // The call cannot fail on a pair.
	}
	r.taken = r.shown
	defer drain(p.shown, func(left []byte) error { //nolint:errcheck // That returns no error of its own.
		r.taken -= len(left)
		return nil
	})
	r.done = r.f(uintptr(p.shown))
}
