package fd

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func newEpollFD() (int, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return fd, os.NewSyscallError("epoll_create1", err)
}

// An epollSet reads from /proc what is in one of a provider's epoll sets.
type epollSet struct {
	fd     int
	fdinfo *os.File
	buf    []byte
}

// A member is a descriptor in an epoll set. The inode tells reuses of its number apart.
type member struct {
	fd     int
	inode  uint64
	events uint32
	data   uint64
}

func openEpollSet(fd int) (*epollSet, error) {
	f, err := os.Open("/proc/self/fdinfo/" + strconv.Itoa(fd))
	return &epollSet{fd, f, make([]byte, 1024)}, err
}

// openEpollTree opens a set and those within it, and lists the members of them all.
// If descriptors have run short, it returns what it has found and says so.
func openEpollTree(root int) (sets []*epollSet, all []member, shortage error) {
	for queue := []int{root}; len(queue) > 0; queue = queue[1:] {
		set, err := openEpollSet(queue[0])
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
			shortage = err
		}
		if err != nil {
			continue
		}
		members := set.members()
		if len(members) == 0 {
			set.close()
			continue
		}
		sets, all = append(sets, set), append(all, members...)
		for _, m := range members {
			queue = append(queue, m.fd)
		}
	}
	return sets, all, shortage
}

func (s *epollSet) close() { _ = s.fdinfo.Close() }

func (s *epollSet) members() []member {
	n, err := s.fdinfo.ReadAt(s.buf, 0)
	for err == nil {
		s.buf = make([]byte, 4*len(s.buf))
		n, err = s.fdinfo.ReadAt(s.buf, 0)
	}
	if err != io.EOF { //nolint:errorlint // ReadAt returns it bare.
		return nil
	}
	var members []member
	for line := range bytes.Lines(s.buf[:n]) {
		if fd, ok := field(line, "tfd:", 10); ok {
			inode, _ := field(line, "ino:", 16)
			events, _ := field(line, "events:", 16)
			data, _ := field(line, "data:", 16)
			members = append(members, member{int(fd), inode, uint32(events), data})
		}
	}
	return members
}

// field returns the number that follows a label.
func field(line []byte, label string, base int) (uint64, bool) {
	_, rest, ok := bytes.Cut(line, []byte(label))
	if !ok {
		return 0, false
	}
	digits, _, _ := bytes.Cut(bytes.TrimSpace(rest), []byte(" "))
	n, err := strconv.ParseUint(string(digits), base, 64)
	return n, err == nil
}

func (s *epollSet) remove(m member) {
	_ = unix.EpollCtl(s.fd, unix.EPOLL_CTL_DEL, m.fd, nil) // Removing a member cannot fail.
}

// restore undoes remove. The provider keeps a pointer in the member's data.
func (s *epollSet) restore(m member) error {
	var data [8]byte
	order := binary.NativeEndian
	order.PutUint64(data[:], m.data)
	e := unix.EpollEvent{Events: m.events, Fd: int32(order.Uint32(data[:4])), Pad: int32(order.Uint32(data[4:]))}
	return unix.EpollCtl(s.fd, unix.EPOLL_CTL_ADD, m.fd, &e)
}

// MuteSignal masks the one socket in a new completion queue's epoll set, and
// reports whether it could.
//
// The provider writes a byte there for each completion and reads it back on
// the next poll, to wake other threads. That is a fifth of a round trip, and
// ours would wake a thread for every send. Masked, the byte stays unread, so no
// further one is written; and whoever holds the domain's lock polls anyway.
func MuteSignal(epollFD int) bool {
	set, err := openEpollSet(epollFD)
	if err != nil {
		return false
	}
	defer set.close()
	for _, m := range set.members() {
		if family, err := unix.GetsockoptInt(m.fd, unix.SOL_SOCKET, unix.SO_DOMAIN); err == nil && family == unix.AF_UNIX {
			return unix.EpollCtl(epollFD, unix.EPOLL_CTL_MOD, m.fd, &unix.EpollEvent{}) == nil
		}
	}
	return false
}
