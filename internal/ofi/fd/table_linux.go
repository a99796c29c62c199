package fd

import (
	"bytes"
	"iter"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A fileID tells apart the files that one number has stood for. It is zero for none.
type fileID struct{ device, inode uint64 }

func identify(fd int) fileID {
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat)
	return fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // It is narrower on MIPS.
}

// A kind is what a descriptor is, as far as that tells a provider's from the program's.
type kind int

const (
	plainFile kind = iota // No provider leaves one inheritable.
	unixSocket
	unusedSocket // It is TCP, and neither listens nor has connected.
	listeningSocket
	otherSocket
	otherKind // It is an epoll set, an eventfd, a pipe or a device.
	kinds
)

func kindOf(fd int) kind {
	if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
		switch {
		case info.State == unix.BPF_TCP_LISTEN:
			return listeningSocket
		case info.State == unix.BPF_TCP_CLOSE && info.Segs_in == 0 && info.Segs_out == 0:
			return unusedSocket
		}
	}
	if family, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); err == nil {
		if family == unix.AF_UNIX {
			return unixSocket
		}
		return otherSocket
	}
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	if format := stat.Mode & unix.S_IFMT; err != nil || format == unix.S_IFREG || format == unix.S_IFDIR {
		return plainFile
	}
	return otherKind
}

func inheritable(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// lowestFree returns the next n numbers that the kernel will hand out, or as
// many as are left.
func lowestFree(n int) []int {
	first, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil
	}
	defer unix.Close(first)
	free := append(make([]int, 0, n), first)
	for len(free) < n {
		next, err := unix.FcntlInt(uintptr(first), unix.F_DUPFD_CLOEXEC, free[len(free)-1]+1)
		if err != nil {
			break
		}
		_ = unix.Close(next)
		free = append(free, next)
	}
	return free
}

var searches atomic.Int64

// Searches counts the searches of the whole descriptor table, for checks of cost.
func Searches() int64 { return searches.Load() }

// allInheritable yields the descriptors that a child would get.
func allInheritable() iter.Seq[int] {
	return func(yield func(int) bool) {
		searches.Add(1)
		for fd := range tableSize() {
			if inheritable(fd) && !yield(fd) {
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

// A snapshot holds the descriptors that were inheritable at one time.
// They are the program's own business, so they are left as they are.
type snapshot map[int]fileID

// takeSnapshot searches the whole descriptor table.
func takeSnapshot() snapshot {
	s := snapshot{}
	for fd := range allInheritable() {
		s[fd] = identify(fd)
	}
	return s
}

// since lists the descriptors that are in s and were not in an earlier snapshot.
func (s snapshot) since(earlier snapshot) (fds []int) {
	for fd, file := range s {
		if was, ok := earlier[fd]; !ok || was != file {
			fds = append(fds, fd)
		}
	}
	return fds
}
