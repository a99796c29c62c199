//go:build linux && cgo && !nofabric

package ofi

import (
	"bytes"
	"iter"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Providers open descriptors without close-on-exec, and mostly do not say
// which. A child that inherits one keeps a port or a connection alive, so the
// functions here find and mark them before os/exec can run.

// opening is held while a provider may open descriptors, so that those of two
// calls are not confused. Nothing else is locked while it is held.
var opening sync.Mutex

func beginOpening() {
	opening.Lock()
	syscall.ForkLock.RLock()
}

func endOpening() {
	syscall.ForkLock.RUnlock()
	opening.Unlock()
}

// claimed holds the endpoints' sockets, which searches need not look at.
var claimed struct {
	sync.Mutex
	fds []bool
}

func setClaimed(fd int, to bool) {
	claimed.Lock()
	defer claimed.Unlock()
	if fd >= len(claimed.fds) {
		claimed.fds = append(claimed.fds, make([]bool, fd+1-len(claimed.fds))...)
	}
	claimed.fds[fd] = to
}

func isClaimed(fd int) bool {
	claimed.Lock()
	defer claimed.Unlock()
	return fd < len(claimed.fds) && claimed.fds[fd]
}

func inheritable(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// allInheritable yields the descriptors that a child would get.
func allInheritable() iter.Seq[int] {
	return func(yield func(int) bool) {
		for fd := range tableSize() {
			if !isClaimed(fd) && inheritable(fd) && !yield(fd) {
				return
			}
		}
	}
}

// tableSize returns a bound on the numbers of open descriptors.
func tableSize() int {
	status, _ := os.ReadFile("/proc/self/status") // Out of descriptors, it fails too.
	if _, rest, ok := bytes.Cut(status, []byte("FDSize:")); ok {
		line, _, _ := bytes.Cut(rest, []byte("\n"))
		if n, err := strconv.Atoi(string(bytes.TrimSpace(line))); err == nil {
			return n
		}
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // Zero then searches nothing.
	return int(min(limit.Cur, 1<<20))
}

// keepFromChildren marks whatever open opens. It searches the whole table, so
// it is for queues and domains, not for each connection.
func keepFromChildren(open func() error) error {
	beginOpening()
	defer endOpening()
	before := slices.Collect(allInheritable())
	defer markAllBut(before)
	return open()
}

func markAllBut(sorted []int) {
	for fd := range allInheritable() {
		if _, found := slices.BinarySearch(sorted, fd); !found {
			unix.CloseOnExec(fd)
		}
	}
}

// captureSocket marks and returns the one TCP socket that open creates, or -1.
func captureSocket(open func() error) (int, error) {
	beginOpening()
	defer endOpening()
	// The kernel hands out the lowest free number, unless another thread has
	// taken it or freed a lower one meanwhile.
	guess, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	_ = unix.Close(guess)
	if err := open(); err != nil {
		return -1, err
	}
	if inheritable(guess) && unconnected(guess) {
		unix.CloseOnExec(guess)
		return guess, nil
	}
	for fd := range allInheritable() {
		if unconnected(fd) {
			unix.CloseOnExec(fd)
			return fd, nil
		}
	}
	return -1, nil
}

// unconnected reports whether fd is a TCP socket that has not been used yet.
func unconnected(fd int) bool {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && info.State == unix.BPF_TCP_CLOSE && info.Segs_in == 0 && info.Segs_out == 0
}
