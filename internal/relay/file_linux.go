package relay

import (
	"cmp"
	"io"
	"syscall"

	"golang.org/x/sys/unix"
)

// A file is the descriptor of a regular file or a block device, as the source of a copy.
type file struct{ raw syscall.RawConn }

// fileOf returns nil unless r has such a descriptor. Package net's sendfile finds a file in
// the same way, so it too reads past the Read method of a type that embeds an *os.File.
func fileOf(r io.Reader) io.ReadSeeker {
	conn, ok := r.(syscall.Conn)
	if !ok {
		return nil
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil
	}
	var stat unix.Stat_t
	var errno error
	err = raw.Control(func(fd uintptr) { errno = unix.Fstat(int(fd), &stat) })
	if kind := stat.Mode & unix.S_IFMT; err != nil || errno != nil || kind != unix.S_IFREG && kind != unix.S_IFBLK {
		return nil
	}
	return file{raw}
}

func (f file) Read(p []byte) (n int, err error) {
	var errno error
	err = f.raw.Read(func(fd uintptr) bool {
		n, errno = unix.Read(int(fd), p)
		return true
	})
	if n > 0 {
		return n, nil
	}
	return 0, cmp.Or(err, errno, io.EOF)
}

func (f file) Seek(offset int64, whence int) (at int64, err error) {
	var errno error
	err = f.raw.Control(func(fd uintptr) { at, errno = unix.Seek(int(fd), offset, whence) })
	return at, cmp.Or(err, errno)
}
