package fd

import (
	"bytes"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// An epollSet reads from /proc what is in one of the tcp provider's epoll sets.
type epollSet struct {
	fdinfo *os.File
	buf    []byte
}

// A member is a descriptor in an epoll set. The inode tells reuses of its number apart.
type member struct {
	fd    int
	inode string
}

func openEpollSet(fd int) (*epollSet, error) {
	f, err := os.Open("/proc/self/fdinfo/" + strconv.Itoa(fd))
	return &epollSet{f, make([]byte, 1024)}, err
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
		if line, ok := bytes.CutPrefix(line, []byte("tfd:")); ok {
			number, rest, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
			_, inode, _ := bytes.Cut(rest, []byte("ino:"))
			if fd, err := strconv.Atoi(string(number)); err == nil {
				members = append(members, member{fd, string(inode)})
			}
		}
	}
	return members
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
