package sim

import (
	"os"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep/shm"
)

// sharedMemory is a process's [shm.System]. All processes have one user, and one space of names.
type sharedMemory struct{ p *Process }

// pages are a memfd's, by the offset of the part that was mapped. The world's lock guards them.
type pages map[int][]byte

// A memfd is one process's descriptor for some pages. The world's lock guards it.
type memfd struct {
	process *Process
	pages   pages
	mapped  int
}

func (s sharedMemory) NewFile() (shm.File, error) {
	defer s.p.world.lock()()
	if s.p.lacks(Descriptors) {
		return nil, os.NewSyscallError("memfd_create", syscall.EMFILE)
	}
	return newMemfd(s.p, make(pages)), nil
}

func newMemfd(p *Process, pages pages) *memfd {
	f := &memfd{process: p, pages: pages}
	p.track(f)
	return f
}

func (*memfd) String() string { return "a memfd" }
func (*memfd) sever()         {}

func (f *memfd) Map(offset, size int) ([]byte, error) {
	defer f.process.world.lock()()
	f.mapped++
	if f.pages[offset] == nil {
		f.pages[offset] = make([]byte, size)
	}
	return f.pages[offset], nil
}

func (f *memfd) Unmap([]byte) {
	defer f.process.world.lock()()
	f.mapped--
}

func (f *memfd) Allocate(int, int) error {
	defer f.process.world.lock()()
	if f.process.lacks(Registrations) {
		return os.NewSyscallError("fallocate", syscall.ENOMEM)
	}
	return nil
}

// Deallocate spoils the memory, so that a use after it shows as wrong bytes.
func (f *memfd) Deallocate(offset, _ int) {
	defer f.process.world.lock()()
	clear(f.pages[offset])
}

func (f *memfd) Close() {
	defer f.process.world.lock()()
	if f.mapped != 0 {
		f.process.world.faultf("%v has closed a memfd with %d parts mapped", f.process, f.mapped)
	}
	f.process.untrack(f)
}
