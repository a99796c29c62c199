//go:build linux

package nethook

import (
	"errors"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// files are descriptors that are made at first use. They stay open during a call, even if that closes the connection.
type files struct {
	mu     sync.Mutex
	open   []*os.File
	closed bool
}

func (s *files) with(create func() ([]int, error), f func(fds []int) error) error {
	s.mu.Lock()
	var err error
	if s.open == nil && !s.closed {
		var fds []int
		fds, err = create()
		for _, fd := range fds { // Go's poller must not get them, since it would wake for each write.
			s.open = append(s.open, os.NewFile(uintptr(fd), "fabricnet"))
			err = errors.Join(err, unix.SetNonblock(fd, true))
		}
	}
	open := s.open
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if open == nil {
		return net.ErrClosed
	}
	return hold(open, nil, f)
}

// hold calls f while none of the files can close.
func hold(open []*os.File, fds []int, f func(fds []int) error) (err error) {
	if len(open) == 0 {
		return f(fds)
	}
	raw, closed := open[0].SyscallConn()
	if closed != nil || raw.Control(func(fd uintptr) { err = hold(open[1:], append(fds, int(fd)), f) }) != nil {
		return net.ErrClosed
	}
	return err
}

func (s *files) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.open {
		_ = f.Close() // It has nothing to flush.
	}
	s.open, s.closed = nil, true
}

// An optionSocket is a TCP socket that never connects. It lasts as long as its connection, since programs keep the number.
type optionSocket struct{ files }

func (s *optionSocket) control(f func(fd uintptr)) error {
	return s.with(func() ([]int, error) {
		fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0) // That takes the options of IPv4 too.
		if errors.Is(err, unix.EAFNOSUPPORT) {
			fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		}
		if err != nil {
			return nil, os.NewSyscallError("socket", err)
		}
		return []int{fd}, nil
	}, func(fds []int) error {
		f(uintptr(fds[0]))
		return nil
	})
}

// A passage is a pair of sockets for one direction, and one call at a time. It is empty between calls.
type passage struct{ files }

// A pair is the descriptors of a passage. The program sees only the first.
type pair struct{ shown, own int }

// use shuts the other direction of the socket that the program sees, where bytes would be lost.
func (p *passage) use(unused int, f func(pair) error) error {
	return p.with(func() ([]int, error) {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return nil, os.NewSyscallError("socketpair", err)
		}
		return fds[:], unix.Shutdown(fds[0], unused)
	}, func(fds []int) error { return f(pair{fds[0], fds[1]}) })
}
