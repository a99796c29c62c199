//go:build linux && cgo && !nofabric

package ofi

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A sleeper parks a goroutine in Go's poller until a provider has work.
//
// The providers' descriptors sit in an epoll set of ours, because Go's poller
// cannot be told to look away from a descriptor and back. Without that, every
// message would wake a thread even while a reader is polling for it.
type sleeper struct {
	fd     int
	file   *os.File // owns fd
	conn   syscall.RawConn
	queues []unix.EpollEvent // Fd is the descriptor, and Pad is 1 if it carries events
	armed  bool
	ready  [4]unix.EpollEvent
}

func newSleeper() (*sleeper, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(fd, true) // Or os.NewFile will not poll it.
	s := &sleeper{fd: fd, file: os.NewFile(uintptr(fd), "libfabric"), armed: true}
	if err == nil {
		err = s.file.SetReadDeadline(time.Time{}) // It fails if the poller refused.
	}
	if err == nil {
		s.conn, err = s.file.SyscallConn()
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *sleeper) Watch(fd int) error {
	return s.insert(unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd), Pad: 1})
}

func (s *sleeper) Unwatch(fd int) {
	_ = unix.EpollCtl(s.fd, unix.EPOLL_CTL_DEL, fd, nil) // Removing a member cannot fail.
}

func (s *sleeper) insert(e unix.EpollEvent) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.fd, unix.EPOLL_CTL_ADD, int(e.Fd), &e))
}

func (s *sleeper) addQueue(fd int, events bool) error {
	e := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}
	if events {
		e.Pad = 1
	}
	if err := s.insert(e); err != nil {
		return err
	}
	s.queues = append(s.queues, e)
	return nil
}

func (s *sleeper) dropQueues() {
	for _, e := range s.queues {
		s.Unwatch(int(e.Fd))
	}
	s.queues = nil
}

// setArmed turns the queues' wake-ups on or off. A descriptor that is readable
// as they come on wakes the sleeper then.
func (s *sleeper) setArmed(armed bool) {
	if s.armed == armed {
		return
	}
	s.armed = armed
	for _, e := range s.queues {
		if !armed {
			e.Events = 0
		}
		_ = unix.EpollCtl(s.fd, unix.EPOLL_CTL_MOD, int(e.Fd), &e) // Changing a member cannot fail.
	}
}

func (s *sleeper) Ready() (work, events bool) {
	n, err := unix.EpollWait(s.fd, s.ready[:], 0)
	if err != nil {
		return true, true // Interrupted: look again.
	}
	for _, e := range s.ready[:n] {
		events = events || e.Pad == 1
	}
	return n > 0, events
}

func (s *sleeper) Sleep(step func() bool) {
	_ = s.conn.Read(func(uintptr) bool { return step() }) // The only error is the alarm.
}

func (s *sleeper) SetAlarm(t time.Time) {
	_ = s.file.SetReadDeadline(t) // It fails only once closed.
}

func (s *sleeper) close() { _ = s.file.Close() }
