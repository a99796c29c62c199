package fabric

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/stream"
)

// A peekFD is the [syscall.RawConn] of a connection on a fabric. Its descriptor is one
// of a pair of sockets, which is made to look like the connection before each call.
type peekFD struct {
	stream *stream.Stream

	mu          sync.Mutex // The mutex is held to make the sockets look like the stream, and comes before the shard's lock.
	shown, feed *os.File
}

func newPeekFD(s *stream.Stream) (*peekFD, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	_ = unix.Shutdown(pair[0], unix.SHUT_WR) // A write to it would be lost. The call cannot fail on a new pair.
	return &peekFD{
		stream: s,
		shown:  os.NewFile(uintptr(pair[0]), "fabricnet peek"), feed: os.NewFile(uintptr(pair[1]), "fabricnet peek"),
	}, nil
}

// show calls f with a descriptor in the stream's state, which it returns.
func (p *peekFD) show(f func(fd uintptr)) (state stream.Readiness, err error) {
	raw, fileErr := p.shown.SyscallConn()
	if fileErr == nil {
		fileErr = raw.Control(func(fd uintptr) {
			if state, err = p.update(int(fd)); err == nil {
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
func (p *peekFD) update(shown int) (stream.Readiness, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	state, err := p.stream.Readiness()
	if err != nil {
		return state, err
	}
	var mark [1]byte
	if state != stream.HasData {
		_, _ = unix.Read(shown, mark[:]) // The socket may be empty already.
	} else if n, _, _ := unix.Recvfrom(shown, mark[:], unix.MSG_PEEK); n <= 0 {
		_, _ = p.feed.Write(mark[:]) // The socket is empty, so it has room.
	}
	if state == stream.Ended {
		_ = p.feed.Close() // An earlier call may have closed it.
	}
	return state, nil
}

func (p *peekFD) Control(f func(fd uintptr)) error {
	_, err := p.show(f)
	return err
}

func (p *peekFD) Read(f func(fd uintptr) (done bool)) error {
	return p.stream.WithReader(func(from stream.Reader) error { return p.read(from, f) })
}

func (p *peekFD) read(from stream.Reader, f func(fd uintptr) (done bool)) error {
	for wait, done := false, false; !done; wait = true {
		state, err := from.Peek(wait)
		if err == nil {
			state, err = p.show(func(fd uintptr) { done = f(fd) })
		}
		if err == nil && !done && state != stream.Quiet { // Nothing would ever change.
			err = errNoPayload
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *peekFD) Write(func(fd uintptr) (done bool)) error {
	return errNoPayload
}

var errNoPayload = fmt.Errorf("a fabric's descriptor carries no payload, so use the connection's Read and Write: %w", errors.ErrUnsupported)

func (p *peekFD) close() {
	_ = p.shown.Close() // Neither has anything to flush.
	_ = p.feed.Close()
}
