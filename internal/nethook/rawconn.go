//go:build linux

package nethook

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/lend"
	"github.com/fabricnet/fabricnet/internal/stream"
)

// A fabricConn is a connection on a fabric. A raw call holds its direction's turn throughout, as in package net.
type fabricConn interface {
	WithReader(func(stream.Reader) error) error
	WithWriter(func(write func([]byte) error) error) error
}

// A rawConn is the [syscall.RawConn] of a connection on a fabric. Read and Write pass the
// connection's real bytes through a pair of sockets, since gRPC reads that way. Control has
// a TCP socket that takes options, and fails every read and write.
type rawConn struct {
	conn    *fabricnet.Conn
	carrier fabricConn

	options          optionSocket
	reading, writing passage
}

// mostDeclines allows for a function that only waits. One that goes on declining needs more bytes, or more room.
const mostDeclines = 2

var errDeclined = fmt.Errorf("the function waits for what a fabric's descriptor cannot give, such as more bytes or room than it holds, so set FABRICNET_PROVIDERS=kernel for this program: %w", errors.ErrUnsupported)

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
	return r.wrap("raw-read", r.carrier.WithReader(func(from stream.Reader) error {
		return r.reading.use(unix.SHUT_WR, func(p pair) error { return (&rawRead{from: from, f: f}).run(p) })
	}))
}

func (r *rawConn) Write(f func(fd uintptr) (done bool)) error {
	return r.wrap("raw-write", r.carrier.WithWriter(func(write func([]byte) error) error {
		return r.writing.use(unix.SHUT_RD, func(p pair) error {
			for declines := 0; declines < mostDeclines; declines++ {
				moved, done, err := r.forward(p, f, write)
				if err != nil || done {
					return err
				}
				if moved {
					declines = -1
				}
			}
			return errDeclined
		})
	}))
}

// forward calls f once, and sends what that has written, even if it then panics.
func (r *rawConn) forward(p pair, f func(fd uintptr) bool, write func([]byte) error) (moved, done bool, err error) {
	defer func() {
		err = drain(p.own, func(data []byte) error {
			moved = true
			return write(data)
		})
		if errors.Is(err, os.ErrDeadlineExceeded) { // The function takes the bytes for sent, so going on would leave a hole.
			_, _ = r.conn.SetLinger(0), r.conn.Close()
			err = fmt.Errorf("%w: the connection is reset, since bytes that the descriptor has taken could not be sent", err)
		}
	}()
	return false, f(uintptr(p.shown)), nil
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
