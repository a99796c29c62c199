package shm

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// A memfd is a [File]. It takes nothing from /dev/shm, and its pages go with the last process that has it.
type memfd int

// NewFile implements [System].
func (OS) NewFile() (File, error) {
	fd, err := unix.MemfdCreate("fabricnet", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	if err = os.NewSyscallError("ftruncate", unix.Ftruncate(fd, FileSize)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		memfd(fd).Close()
		return nil, err
	}
	return memfd(fd), nil
}

// check accepts of a peer only memory that cannot fault: no file that may shrink, and no huge pages.
func (f memfd) check() error {
	var stat unix.Stat_t
	var fs unix.Statfs_t
	// The seals come first, so that the size holds, and so that no file system of the peer's is asked anything.
	seals, err := unix.FcntlInt(uintptr(f), unix.F_GET_SEALS, 0)
	if err == nil {
		err = errors.Join(unix.Fstat(int(f), &stat), unix.Fstatfs(int(f), &fs))
	}
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || fs.Type != unix.TMPFS_MAGIC || stat.Size != FileSize {
		return wire.Violation("its ring is no memfd of %d bytes that is sealed against shrinking", FileSize)
	}
	return nil
}

// Map makes the peer's file writable too, since a program may change the bytes that ReadFunc shows it.
func (f memfd) Map(offset, size int) ([]byte, error) {
	b, err := unix.Mmap(int(f), int64(offset), size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return b, os.NewSyscallError("mmap", err)
}

func (memfd) Unmap(b []byte) { _ = unix.Munmap(b) } // It fails only for what Map has not returned.

func (f memfd) Allocate(offset, size int) error {
	for {
		if err := unix.Fallocate(int(f), 0, int64(offset), int64(size)); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fallocate", err)
		}
	}
}

func (f memfd) Deallocate(offset, size int) {
	// Only a seal against writing could make it fail, and nobody can add one.
	_ = unix.Fallocate(int(f), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(offset), int64(size))
}

func (f memfd) Close() { _ = unix.Close(int(f)) } // There is nothing to flush.
