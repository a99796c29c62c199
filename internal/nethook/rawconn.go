//go:build linux

package nethook

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/lend"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/stream"
)

// A peeker is a connection on a fabric.
type peeker interface {
	Peek(wait bool) (stream.Readiness, error)
	ReadFuncBeyond(seen int, use func(data []byte) int) (int, error)
}

// A rawConn is the [syscall.RawConn] of a connection on a fabric. Read and Write pass the
// connection's real bytes through a pair of sockets, since gRPC reads that way. Control has
// a TCP socket that takes options, and fails every read and write.
type rawConn struct {
	conn   *fabricnet.Conn
	peeker peeker

	options          optionSocket
	reading, writing passage
}

// firstShown is the size of gRPC's reads. What a reader leaves has been copied in vain.
const firstShown = 32 << 10

// mostDeclines allows for a function that only waits. One that goes on declining needs more bytes, or more room.
const mostDeclines = 2

var errDeclined = fmt.Errorf("the function waits for more than a socket's buffer holds, so set FABRICNET_PROVIDERS=kernel for this program: %w", errors.ErrUnsupported)

func (r *rawConn) wrap(op string, err error) error {
	if _, wrapped := errors.AsType[*net.OpError](err); wrapped || err == nil {
		return err
	}
	return &net.OpError{Op: op, Net: "tcp", Source: r.conn.LocalAddr(), Addr: r.conn.RemoteAddr(), Err: err}
}

func (r *rawConn) Control(f func(fd uintptr)) error {
	return r.wrap("raw-control", r.options.control(f))
}

func (r *rawConn) Read(f func(fd uintptr) (done bool)) error {
	return r.wrap("raw-read", r.reading.use(unix.SHUT_WR, func(shown, own int) error {
		if state, err := r.peeker.Peek(false); err != nil || state == stream.Quiet && f(uintptr(shown)) {
			return err
		}
		for seen, declines := 0, 0; ; {
			var offered int
			var done bool
			var failed error
			taken, err := r.peeker.ReadFuncBeyond(seen, func(data []byte) (taken int) {
				offered, taken, done, failed = show(shown, own, data[:min(len(data), max(firstShown, 2*seen))], f)
				return taken
			})
			if errors.Is(err, io.EOF) {
				return showEnd(shown, own, seen, f)
			}
			switch declines++; {
			case err != nil, failed != nil, done:
				return cmp.Or(err, failed)
			case taken > 0:
				seen, declines = 0, 0
			case offered <= seen:
				return errDeclined
			case declines >= mostDeclines:
				seen = offered
			}
		}
	}))
}

// show calls f with as much of data in the socket as that holds, and empties it again.
func show(shown, own int, data []byte, f func(fd uintptr) bool) (offered, taken int, done bool, err error) {
	if offered, err = unix.Write(own, data); err != nil {
		return 0, 0, false, os.NewSyscallError("write", err)
	}
	taken, done = offered, f(uintptr(shown))
	_ = drain(shown, func(left []byte) error { // That returns no error of its own.
		taken -= len(left)
		return nil
	})
	return offered, taken, done, nil
}

// showEnd calls f with a socket that has ended, unless f has declined the last bytes. On TCP it would wait for ever.
func showEnd(shown, own, declined int, f func(fd uintptr) bool) error {
	if declined == 0 {
		_ = unix.Shutdown(own, unix.SHUT_WR) // The call cannot fail on a pair.
		for range mostDeclines {
			if f(uintptr(shown)) {
				return nil
			}
		}
	}
	return io.ErrUnexpectedEOF
}

func (r *rawConn) Write(f func(fd uintptr) (done bool)) error {
	return r.wrap("raw-write", r.writing.use(unix.SHUT_RD, func(shown, own int) error {
		if _, err := r.conn.WriteFunc(0, func([]byte) int { return 0 }); err != nil {
			return err
		}
		for declines := 0; declines < mostDeclines; declines++ {
			done := f(uintptr(shown))
			err := drain(own, func(data []byte) error {
				declines = -1
				_, err := r.conn.Write(data)
				return err
			})
			if err != nil { // The function takes the bytes for sent, so going on after a timeout would leave a hole.
				_, _ = r.conn.SetLinger(0), r.conn.Close()
				return fmt.Errorf("%w: the connection is reset, since bytes that the descriptor has taken could not be sent", netutil.Cause(err))
			}
			if done {
				return nil
			}
		}
		return errDeclined
	}))
}

// drain empties a socket into take. After an error it drops the rest, which no later call must send.
func drain(fd int, take func([]byte) error) (err error) {
	buf := lend.Get()
	defer buf.Release()
	for {
		n, _ := unix.Read(fd, buf.Raw()) // It fails only if the socket is empty.
		if n <= 0 {
			return err
		}
		if err == nil {
			err = take(buf.Raw()[:n])
		}
	}
}

// close follows that of the connection, which ends the calls that wait.
func (r *rawConn) close() {
	r.options.close()
	r.reading.close()
	r.writing.close()
}
