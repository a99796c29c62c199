package fd

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A WaitSet parks a goroutine in Go's poller until a provider has work.
//
// The providers' descriptors sit in an epoll set of ours, because Go's poller
// cannot be told to look away from a descriptor and back. Without that, every
// message would wake a thread even while a reader is polling for it.
type WaitSet struct {
	fd     int
	file   *os.File // owns fd
	conn   syscall.RawConn
	queues []unix.EpollEvent // Fd is the descriptor, and Pad is 1 if it carries events
	armed  bool
	ready  [4]unix.EpollEvent
}

// NewWaitSet returns an empty set that is armed.
func NewWaitSet() (*WaitSet, error) {
	fd, err := newEpollFD()
	if err != nil {
		return nil, err
	}
	err = unix.SetNonblock(fd, true) // Or os.NewFile will not poll it.
	s := &WaitSet{fd: fd, file: os.NewFile(uintptr(fd), "libfabric"), armed: true}
	if err == nil {
		err = s.file.SetReadDeadline(time.Time{}) // It fails if the poller refused.
	}
	if err == nil {
		s.conn, err = s.file.SyscallConn()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Watch adds a source of events that wakes the sleeper even while the set is disarmed.
func (s *WaitSet) Watch(fd int) error {
	return s.insert(unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd), Pad: 1})
}

// WatchEdges is Watch for a source that Ready is to tell of once for each event.
func (s *WaitSet) WatchEdges(fd int) error {
	return s.insert(unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(fd), Pad: 1})
}

// Unwatch undoes Watch.
func (s *WaitSet) Unwatch(fd int) {
	_ = unix.EpollCtl(s.fd, unix.EPOLL_CTL_DEL, fd, nil) // Removing a member cannot fail.
}

func (s *WaitSet) insert(e unix.EpollEvent) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.fd, unix.EPOLL_CTL_ADD, int(e.Fd), &e))
}

// AddQueue adds the wait descriptor of a completion queue or, if events is
// set, of an event queue.
func (s *WaitSet) AddQueue(fd int, events bool) error {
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

// DropQueues removes all that AddQueue has added.
func (s *WaitSet) DropQueues() {
	for _, e := range s.queues {
		s.Unwatch(int(e.Fd))
	}
	s.queues = nil
}

// SetArmed turns the queues' wake-ups on or off. A descriptor that is readable
// as they come on wakes the sleeper then.
func (s *WaitSet) SetArmed(armed bool) {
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

// Ready reports whether any member is readable, and whether one that carries events is.
func (s *WaitSet) Ready() (work, events bool) {
	n, err := unix.EpollWait(s.fd, s.ready[:], 0)
	if err != nil {
		return true, true // Interrupted: look again.
	}
	for _, e := range s.ready[:n] {
		events = events || e.Pad == 1
	}
	return n > 0, events
}

// Sleep calls step at once and at each wake-up, until step reports true or the alarm is due.
func (s *WaitSet) Sleep(step func() bool) {
	_ = s.conn.Read(func(uintptr) bool { return step() }) // The only error is the alarm.
}

// SetAlarm sets the time at which Sleep returns. The zero time means never.
func (s *WaitSet) SetAlarm(t time.Time) {
	_ = s.file.SetReadDeadline(t) // It fails only once closed.
}

// Close frees the set, and none of its members.
func (s *WaitSet) Close() { _ = s.file.Close() }
