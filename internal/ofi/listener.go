//go:build linux && cgo && !nofabric

package ofi

// #include "shim.h"
import "C"

import (
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/ofi/fd"
)

// A listener has its own event queue because half-finished handshakes point at
// the passive endpoint: the queue must not be read once that is closed.
type listener struct {
	*fd.WaitSet
	lib      *library
	spec     Spec
	addr     netip.AddrPort
	patience time.Duration

	info   *C.struct_fi_info // some providers keep pointers into it
	fabric *C.struct_fid_fabric
	eq     *C.struct_fid_eq
	pep    *C.struct_fid_pep

	sock       fd.Socket      // the listening one, where Spec.KernelSockets is set
	handshakes *fd.Handshakes // nil unless Spec.KernelSockets is set
	addrWatch  *fd.AddrWatch  // nil unless it is bound to one RDMA device

	onShortage  func() // It may be nil.
	rescannedAt time.Time
	interrupted atomic.Bool
}

func (lib *library) Listen(s Spec, addr netip.AddrPort, backlog int, patience time.Duration) (Listener, error) {
	l := &listener{lib: lib, spec: s, patience: patience, sock: fd.NoSocket}
	var err error
	if addr.Addr().IsUnspecified() {
		l.info, err = lib.findWildcard(s, addr)
	} else {
		l.info, err = lib.find(s, addr, netip.AddrPort{})
	}
	if err != nil {
		return nil, err
	}
	if err := l.open(backlog); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *listener) open(backlog int) error {
	var waitFD int
	open := func() (err error) {
		if l.WaitSet, err = fd.NewWaitSet(); err != nil {
			return err
		}
		if l.fabric, err = openFabric(l.info); err != nil {
			return err
		}
		if l.eq, waitFD, err = openEQ(l.fabric, l.WaitSet, false); err != nil || l.spec.KernelSockets {
			return err
		}
		return l.bind(backlog)
	}
	key := callKey{"listener", l.spec, C.GoString(l.info.domain_attr.name)}
	err := fd.KeepFromChildren(fd.Call{Key: key, Open: open, Undo: l.closeObjects})
	if err == nil && l.spec.KernelSockets {
		err = l.bindSocket(backlog, waitFD)
	}
	if err != nil {
		return err
	}
	name, err := localName(&l.pep.fid)
	l.addr = parseSockaddr(name)
	if ip := l.addr.Addr(); err == nil && l.spec.ConnectionManager && !ip.IsUnspecified() {
		l.addrWatch, err = fd.NewAddrWatch(ip, l.WaitSet)
	}
	return err
}

func (l *listener) bind(backlog int) error {
	if err := l.create(); err != nil {
		return err
	}
	return l.listen(backlog)
}

// bindSocket is bind where the passive endpoint is a TCP socket.
func (l *listener) bindSocket(backlog, waitFD int) (err error) {
	if l.sock, err = fd.CaptureSocket(l.create, func() { C.fi_close(&l.pep.fid) }); err != nil {
		return err
	}
	// Accepted sockets inherit this. It bounds a client that sends half a
	// handshake, should its socket not be found.
	_ = unix.SetsockoptTimeval(int(l.sock), unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Usec: 1000})
	if err := l.listen(backlog); err != nil {
		return err
	}
	l.handshakes, err = fd.NewHandshakes(waitFD, l.WaitSet, fd.HandshakeLimit(backlog))
	return err
}

func (l *listener) create() (err error) {
	l.pep, err = create("fi_passive_ep", func(out **C.struct_fid_pep) C.int { return C.fi_passive_ep(l.fabric, l.info, out, nil) })
	return err
}

func (l *listener) listen(backlog int) error {
	if err := check("fi_pep_bind", C.fi_pep_bind(l.pep, &l.eq.fid, 0)); err != nil {
		return err
	}
	n := C.int(min(backlog, 1<<16))
	C.fi_control(&l.pep.fid, C.FI_BACKLOG, unsafe.Pointer(&n)) // Only verbs has the setting.
	return check("fi_listen", C.fi_listen(l.pep))
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

// drive makes a call in which the provider may accept a socket, and reports
// whether one has come or gone.
func (l *listener) drive(call func()) (changed bool) {
	if l.handshakes == nil {
		call()
		return false
	}
	fd.WithoutForks(func() {
		call()
		changed = l.handshakes.Survey()
	})
	return changed
}

// read takes one event, and reports whether the provider got anywhere.
func (l *listener) read(e *C.struct_fn_event) (got, moved bool) {
	moved = l.drive(func() {
		got = C.fn_event(l.eq, e) != 0
		if !got && l.handshakes != nil {
			l.handshakes.Settle()
		}
	})
	return got, moved || got
}

func (l *listener) Next() (p Path, data []byte, err error) {
	// Out of descriptors, the provider cannot accept and stays readable.
	const fruitless, backOff = 8, 20 * time.Millisecond

	step := func() bool {
		var e C.struct_fn_event
		for idle := 0; !l.interrupted.Load(); idle++ {
			got, moved := l.read(&e)
			switch code := syscall.Errno(e.code); {
			case got && e.kind == C.FI_CONNREQ:
				p, data = l.request(e.info), dataOf(&e)
				return true
			case got && code == syscall.ENODATA && l.addr.Addr().IsUnspecified():
				l.noteUnlistedAdapter()
				idle = 0
				continue
			case got && (code == syscall.ENODEV || code == syscall.EADDRNOTAVAIL || code == syscall.ENODATA):
				err = &Error{Call: "fi_eq_read", Code: Code(e.code)}
				return true
			case moved: // Other errors are those of single clients.
				idle = 0
				continue
			}

			if l.addrWatch != nil {
				if err = l.addrWatch.Check(); err != nil {
					return true
				}
			}
			var alarm time.Time
			if l.handshakes != nil {
				alarm = l.handshakes.Evict(l.patience)
			}
			var quiet bool
			moved = l.drive(func() { quiet = C.fn_trywait(l.fabric, nil, l.eq) != -C.FI_EAGAIN })
			if moved {
				idle = 0
				continue
			}
			if work, _ := l.Ready(); work || !quiet {
				if idle < fruitless {
					continue
				}
				if l.onShortage != nil {
					l.onShortage()
				}
				alarm = time.Now().Add(backOff)
			}
			l.SetAlarm(alarm)
			return l.interrupted.Load() // Its alarm may just have been replaced.
		}
		return true
	}
	for p == nil && err == nil {
		l.SetAlarm(time.Time{})
		if l.interrupted.Load() {
			return nil, nil, ErrInterrupted
		}
		l.Sleep(step)
	}
	return p, data, err
}

// rescanEvery bounds the time that clients can make a listener spend on listing adapters.
const rescanEvery = time.Second

// noteUnlistedAdapter follows a request that the provider has dropped because it came on
// an adapter that was down when libfabric listed them. The listener's other adapters
// still work. After a rescan, the next request on that one does too.
func (l *listener) noteUnlistedAdapter() {
	if time.Since(l.rescannedAt) >= rescanEvery {
		l.lib.Rescan(l.spec)
		l.rescannedAt = time.Now()
	}
}

func (l *listener) request(info *C.struct_fi_info) *path {
	l.spec.trim(info)
	if attr := info.fabric_attr; attr.prov_name == nil { // sockets leaves out what fi_fabric needs.
		attr.prov_name, attr.api_version = C.CString(l.spec.Provider), l.info.fabric_attr.api_version
	}
	p := &path{spec: l.spec, info: info, sock: fd.NoSocket}
	if l.handshakes != nil {
		p.sock = l.handshakes.Find(l.addr.Port(), p.Remote())
	}
	return p
}

func (l *listener) Reject(p Path, data []byte) {
	C.fi_reject(l.pep, p.(*path).info.handle, unsafe.Pointer(unsafe.SliceData(data)), C.size_t(len(data)))
}

func (l *listener) Watch(w fd.Watcher) bool {
	if l.handshakes == nil || !l.handshakes.Watch(w) {
		return false
	}
	l.onShortage = w.OnShortage
	return true
}

func (l *listener) Interrupt() {
	l.interrupted.Store(true)
	l.SetAlarm(time.Unix(1, 0))
}

func (l *listener) Close() {
	l.Watch(fd.Watcher{})
	if l.addr.IsValid() {
		l.drain()
	}
	if l.handshakes != nil {
		l.handshakes.Close()
	}
	if l.addrWatch != nil {
		l.addrWatch.Close()
	}
	l.closeObjects()
	C.fn_freeinfo(l.info)
}

// closeObjects closes the passive endpoint and what it needs, as far as they are open.
func (l *listener) closeObjects() {
	if l.WaitSet != nil {
		l.WaitSet.Close()
	}
	if l.pep != nil {
		C.fi_close(&l.pep.fid)
	}
	if l.eq != nil {
		C.fi_close(&l.eq.fid)
	}
	if l.fabric != nil {
		C.fi_close(&l.fabric.fid)
	}
	l.pep, l.eq, l.fabric = nil, nil, nil
}

// drain has the provider free every client that it still holds.
func (l *listener) drain() {
	if l.sock != fd.NoSocket {
		_ = unix.Shutdown(int(l.sock), unix.SHUT_RD) // No more come, even if a child has the socket.
	}
	// The bound is for providers that go on taking clients meanwhile.
	var e C.struct_fn_event
	for range 1 << 16 {
		got, moved := l.read(&e)
		if got && e.kind == C.FI_CONNREQ {
			C.fi_reject(l.pep, e.info.handle, nil, 0)
			C.fn_freeinfo(e.info)
		}
		if moved {
			continue
		}
		if l.handshakes == nil || l.handshakes.Len() == 0 {
			return
		}
		l.handshakes.Evict(0)
	}
}
