package fabricnet

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/stream"
)

// A gauge is the [syscall.RawConn] of a connection on a fabric. Its descriptor is one
// of a pair of sockets, which is made to look like the connection before each call.
type gauge struct {
	conn   *Conn
	stream *stream.Stream

	mu          sync.Mutex // It is held to make the sockets look like the stream, and comes before the shard's lock.
	shown, feed *os.File
}

func newGauge(c *Conn) (*gauge, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	_ = unix.Shutdown(pair[0], unix.SHUT_WR) // It cannot fail on a new pair. A write would be lost.
	return &gauge{
		conn: c, stream: c.t.(fabricConn).Stream,
		shown: os.NewFile(uintptr(pair[0]), "gauge"), feed: os.NewFile(uintptr(pair[1]), "gauge"),
	}, nil
}

// show calls f with a descriptor in the stream's state, which it returns.
func (g *gauge) show(f func(fd uintptr)) (state stream.Readiness, err error) {
	raw, fileErr := g.shown.SyscallConn()
	if fileErr == nil {
		fileErr = raw.Control(func(fd uintptr) {
			if state, err = g.update(int(fd)); err == nil {
				f(fd)
			}
		})
	}
	if fileErr != nil {
		return state, net.ErrClosed // Package os has no other error here, but words it for a file.
	}
	return state, err
}

// update changes only what differs, since another caller may be peeking. The last
// caller may have taken the byte that stands for data, or left it.
func (g *gauge) update(shown int) (stream.Readiness, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	state, err := g.stream.Readiness()
	if err != nil {
		return state, err
	}
	var mark [1]byte
	if state != stream.HasData {
		_, _ = unix.Read(shown, mark[:]) // The socket may be empty already.
	} else if n, _, _ := unix.Recvfrom(shown, mark[:], unix.MSG_PEEK); n <= 0 {
		_, _ = g.feed.Write(mark[:]) // The socket is empty, so it has room.
	}
	if state == stream.Ended {
		_ = g.feed.Close() // It may be closed already.
	}
	return state, nil
}

func (g *gauge) Control(f func(fd uintptr)) error {
	_, err := g.show(f)
	return g.conn.wrap("raw-control", err)
}

func (g *gauge) Read(f func(fd uintptr) (done bool)) error {
	for wait, done := false, false; !done; wait = true {
		state, err := g.stream.Peek(wait)
		if err == nil {
			state, err = g.show(func(fd uintptr) { done = f(fd) })
		}
		if err == nil && !done && state != stream.Quiet { // Nothing would ever change.
			err = errNoPayload
		}
		if err != nil {
			return g.conn.wrap("raw-read", err)
		}
	}
	return nil
}

func (g *gauge) Write(func(fd uintptr) (done bool)) error {
	return g.conn.wrap("raw-write", errNoPayload)
}

var errNoPayload = fmt.Errorf("a fabric's descriptor carries no payload, so use the connection's Read and Write: %w", errors.ErrUnsupported)

func (g *gauge) close() {
	_ = g.shown.Close() // Neither has anything to flush.
	_ = g.feed.Close()
}
