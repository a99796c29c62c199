package rdm

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// An area is the memory of an shm endpoint's pool. Its peer maps it too, so a
// payload is copied in once and out once, and messages only name it.
//
// It is a memfd whose size is sealed, so no access to it can fault, and it takes
// nothing from /dev/shm. Only the parts that the pool has registered hold pages.
type area struct {
	fd          int
	own, theirs []byte

	mu    sync.Mutex // It guards the rest, since regions are unmapped without the shard's lock.
	taken [areaSize / areaUnit]bool
	// frozen is set when the endpoint closes. The peer may still be reading what
	// it was sent, so no page is given up from then on.
	frozen bool
}

func newArea() (*area, error) {
	fd, err := unix.MemfdCreate("fabricnet", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	a := &area{fd: fd}
	if err = unix.Ftruncate(fd, areaSize); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		a.own, err = mapArea(fd, areaSize)
	}
	if err != nil {
		a.close()
		return nil, os.NewSyscallError("memfd", err)
	}
	return a, nil
}

func mapArea(fd, size int) ([]byte, error) {
	return unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

// close needs every region freed, and every loan of the peer's bytes released.
func (a *area) close() {
	_, _ = unix.Munmap(a.own), unix.Munmap(a.theirs) // It fails for one that was never mapped.
	_ = unix.Close(a.fd)
}

// OffsetOf implements [ep.Area].
func (a *area) OffsetOf(b []byte) int {
	return int(uintptr(unsafe.Pointer(unsafe.SliceData(b))) - uintptr(unsafe.Pointer(unsafe.SliceData(a.own))))
}

// Peer implements [ep.Area].
func (a *area) Peer() []byte { return a.theirs }

// send passes the area to the peer.
func (a *area) send(cs *control) {
	if cs.err == nil {
		_, _, cs.err = cs.Conn.(*net.UnixConn).WriteMsgUnix([]byte{0}, unix.UnixRights(a.fd), nil)
	}
}

// receiveArea maps the peer's area.
func receiveArea(cs *control) ([]byte, error) {
	rights := make([]byte, unix.CmsgSpace(4))
	n, rightsLen, flags, _, err := cs.Conn.(*net.UnixConn).ReadMsgUnix(make([]byte, 1), rights)
	if err != nil || n == 0 {
		cs.err = errors.Join(err, io.ErrUnexpectedEOF)
		return nil, cs.failure()
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:rightsLen]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0]) // Then there are none.
	}
	for _, fd := range fds {
		defer unix.Close(fd)
	}
	switch {
	case len(fds) == 0 && flags&unix.MSG_CTRUNC != 0:
		return nil, os.NewSyscallError("recvmsg", syscall.EMFILE)
	case len(fds) != 1:
		return nil, wire.Violation("it passed %d descriptors for its area", len(fds))
	}
	return mapPeersArea(fds[0])
}

// mapPeersArea takes only memory that cannot fault: no file, and no huge pages.
func mapPeersArea(fd int) ([]byte, error) {
	var stat unix.Stat_t
	var fs unix.Statfs_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0) // They come first, so that the size holds.
	err = errors.Join(err, unix.Fstat(fd, &stat), unix.Fstatfs(fd, &fs))
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || fs.Type != unix.TMPFS_MAGIC || stat.Size <= 0 || stat.Size > areaSize {
		return nil, wire.Violation("its area is no memfd of up to %d bytes that is sealed against shrinking", areaSize)
	}
	b, err := mapArea(fd, int(stat.Size))
	return b, os.NewSyscallError("mmap", err)
}

func (a *area) freeze() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.frozen = true
}

// register returns the first free part that is large enough, with its pages in place.
func (a *area) register(size int) (ofi.Region, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	units, run := unitsFor(size), 0
	for i, taken := range a.taken {
		run++
		if taken {
			run = 0
		}
		if run < units {
			continue
		}
		r := areaRegion{a, (i + 1 - units) * areaUnit, size}
		if err := unix.Fallocate(a.fd, 0, int64(r.offset), int64(size)); err != nil {
			return nil, os.NewSyscallError("fallocate", err)
		}
		r.mark(true)
		return r, nil
	}
	return nil, syscall.ENOMEM
}

func unitsFor(size int) int { return (size + areaUnit - 1) / areaUnit }

// An areaRegion is an [ofi.Region]. The provider needs none of it registered.
type areaRegion struct {
	area         *area
	offset, size int
}

func (r areaRegion) Bytes() []byte { return r.area.own[r.offset:][:r.size:r.size] }
func (areaRegion) Desc() uintptr   { return 0 }
func (areaRegion) Deregister()     {}

func (r areaRegion) Unmap() {
	a := r.area
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.frozen {
		// If it fails, the pages stay for the next region.
		_ = unix.Fallocate(a.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(r.offset), int64(r.size))
		r.mark(false)
	}
}

func (r areaRegion) mark(taken bool) {
	for i := range unitsFor(r.size) {
		r.area.taken[r.offset/areaUnit+i] = taken
	}
}

// An areaDomain is a domain whose registered memory is an area.
type areaDomain struct {
	wakingDomain
	area *area
}

func (d areaDomain) Register(size int) (ofi.Region, error) { return d.area.register(size) }

func (d areaDomain) Close() {
	d.wakingDomain.Close()
	d.area.close()
}
