package fd

import (
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Providers open descriptors without close-on-exec, and mostly do not say
// which. A child that inherits one keeps a port or a connection alive, so the
// functions here find and mark them before os/exec can run.

// opening is held while a provider may open descriptors, so that those of two
// calls are not confused. Only locks with none below them are taken while it is held.
var opening sync.Mutex

// WithoutForks runs f while no child process can start and no other call of it
// runs. f marks the descriptors that it opens.
func WithoutForks(f func()) {
	opening.Lock()
	defer opening.Unlock()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	f()
}

// A Call is a call into a provider that opens descriptors.
type Call struct {
	// Key is comparable, and equal for calls that open the same kinds and
	// numbers of descriptors.
	Key  any
	Open func() error
	// Undo closes what a successful Open has made, so that it can run again.
	// It is nil if that is impossible.
	Undo func()
}

// known holds what each kind of call opens, by its key. The lock opening guards it.
var known = map[any]tally{}

// KeepFromChildren makes the call, and marks what it opens. It searches the
// whole table for the first call with each key, and when other threads spoil its probes.
func KeepFromChildren(c Call) (err error) {
	WithoutForks(func() {
		var opened haul
		opened, err = c.find()
		opened.mark()
	})
	return err
}

func (c Call) find() (haul, error) {
	if want, ok := known[c.Key]; ok {
		if c.Undo == nil {
			return c.probeOnce(want)
		}
		if h, sure, err := c.probeRepeatedly(want); sure {
			return h, err
		}
	}
	h, err := search(c.Open)
	if err == nil {
		known[c.Key] = h.tally()
	}
	return h, err
}

// probeRepeatedly reports false if every probe missed. The call is then undone.
func (c Call) probeRepeatedly(want tally) (h haul, sure bool, err error) {
	for range probeAttempts {
		if h, err = probe(want, c.Open); err != nil || h.tally() == want {
			return h, true, err
		}
		c.Undo()
	}
	return haul{}, false, nil
}

func (c Call) probeOnce(want tally) (haul, error) {
	h, err := probe(want, c.Open)
	if err == nil && h.tally() != want {
		h = h.complete(want)
	}
	if err == nil && h.tally() != want {
		delete(known, c.Key) // The next call searches, and so learns what has changed.
	}
	return h, err
}

// CaptureSocket marks and returns the one TCP socket that open creates, or
// [NoSocket] if it finds none. undo closes that socket again.
func CaptureSocket(open func() error, undo func()) (s Socket, err error) {
	WithoutForks(func() { s, err = captureSocket(Call{Open: open, Undo: undo}) })
	return s, err
}

func captureSocket(c Call) (Socket, error) {
	h, sure, err := c.probeRepeatedly(tally{unusedSocket: 1})
	if !sure {
		h, err = search(c.Open)
	}
	// Of several, all but one are the program's.
	if err != nil || len(h[unusedSocket]) != 1 {
		return NoSocket, err
	}
	fd := h[unusedSocket][0]
	unix.CloseOnExec(fd)
	return Socket(fd), nil
}

// MarkMembers marks what is in a provider's epoll set, and in the sets within it.
// The provider must be making no call.
func MarkMembers(epollFD int) {
	sets, members, _ := openEpollTree(epollFD) // Those that it has found are still worth marking.
	for _, set := range sets {
		set.close()
	}
	for _, m := range members {
		// A file that a child holds stays listed after its number is closed.
		if identify(m.fd).inode == m.inode {
			unix.CloseOnExec(m.fd)
		}
	}
}
