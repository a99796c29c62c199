package fd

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

// WithoutForks runs f while no child process can start and no other call of it
// runs. f marks the descriptors that it opens.
func WithoutForks(f func()) {
	opening.Lock()
	defer opening.Unlock()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	f()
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
	return descriptorLimit()
}

func descriptorLimit() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // It fails only for a bad argument.
	return int(min(limit.Cur, 1<<20))
}

// A fileID tells apart the files that one number has stood for. It is zero for none.
type fileID struct{ device, inode uint64 }

func identify(fd int) fileID {
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat)
	return fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // It is narrower on MIPS.
}

// A Snapshot lists, in order, the descriptors that were inheritable at one time.
// They are the program's own business, so they are left as they are.
type Snapshot []int

// TakeSnapshot searches the whole descriptor table.
func TakeSnapshot() Snapshot { return slices.Collect(allInheritable()) }

// MarkOthers sets close-on-exec on every descriptor that has been opened since.
// It belongs inside [WithoutForks].
func (s Snapshot) MarkOthers() {
	for fd := range allInheritable() {
		if _, found := slices.BinarySearch(s, fd); !found {
			unix.CloseOnExec(fd)
		}
	}
}

// KeepFromChildren marks whatever open opens. It searches the whole table, so
// it is for queues and domains, not for each connection.
func KeepFromChildren(open func() error) (err error) {
	WithoutForks(func() {
		before := TakeSnapshot()
		err = open()
		before.MarkOthers()
	})
	return err
}

// CaptureSocket marks and returns the one TCP socket that open creates, or
// [NoSocket] if it finds none.
func CaptureSocket(open func() error) (s Socket, err error) {
	WithoutForks(func() { s, err = captureSocket(open) })
	return s, err
}

func captureSocket(open func() error) (Socket, error) {
	// The kernel hands out the lowest free number, unless another thread has
	// taken it or freed a lower one meanwhile.
	guess, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return NoSocket, os.NewSyscallError("socket", err)
	}
	_ = unix.Close(guess)
	if err := open(); err != nil {
		return NoSocket, err
	}
	if inheritable(guess) && unconnected(guess) {
		unix.CloseOnExec(guess)
		return Socket(guess), nil
	}
	for fd := range allInheritable() {
		if unconnected(fd) {
			unix.CloseOnExec(fd)
			return Socket(fd), nil
		}
	}
	return NoSocket, nil
}

// unconnected reports whether fd is a TCP socket that has not been used yet.
func unconnected(fd int) bool {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && info.State == unix.BPF_TCP_CLOSE && info.Segs_in == 0 && info.Segs_out == 0
}
