//go:build linux && cgo && !nofabric

package ofi

/*
#cgo LDFLAGS: -ldl
#include "shim.h"
*/
import "C"

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"github.com/fabricnet/fabricnet/internal/ofi/fd"
)

// HeapInUse returns the bytes allocated from the C heap, for leak checks.
func HeapInUse() int64 { return int64(C.fn_heap_in_use()) }

func (c Code) text() string { return C.GoString(C.fn_strerror(C.int(c))) }

// check turns a libfabric return value into an error.
func check[T C.int | C.ssize_t](call string, ret T) error {
	if ret >= 0 {
		return nil
	}
	return &Error{Call: call, Code: Code(-ret)}
}

// create runs a call that makes an object. verbs returns -errno, which not
// every driver sets when it fails, so success without an object is a failure.
func create[T any](call string, open func(**T) C.int) (*T, error) {
	var object *T
	if err := check(call, open(&object)); err != nil {
		return nil, err
	}
	if object == nil {
		return nil, &Error{Call: call, Code: Code(syscall.ENODEV)}
	}
	return object, nil
}

// A callKey is equal for calls that open the same descriptors.
type callKey struct {
	call   string
	spec   Spec
	device string
}

func openFabric(info *C.struct_fi_info) (*C.struct_fid_fabric, error) {
	return create("fi_fabric", func(out **C.struct_fid_fabric) C.int { return C.fn_fabric(info.fabric_attr, out) })
}

type library struct {
	version   Version
	templates sync.Map // Spec to *C.struct_fi_info, never freed
}

func (l *library) Version() Version { return l.version }

func (l *library) Has(provider string) bool {
	var list *C.struct_fi_info
	if C.fn_getinfo(nil, C.FI_PROV_ATTR_ONLY, nil, &list) != 0 {
		return false
	}
	defer C.fn_freeinfo(list)
	for info := list; info != nil; info = info.next {
		if strings.EqualFold(C.GoString(info.fabric_attr.prov_name), provider) {
			return true
		}
	}
	return false
}

func (l *library) Devices(s Spec) []Device {
	list, err := s.query(netip.AddrPort{}, netip.AddrPort{}, false)
	if err != nil {
		return nil
	}
	defer C.fn_freeinfo(list)
	var devices []Device
	for info := list; info != nil; info = info.next {
		if !s.matches(info) {
			continue
		}
		name := deviceOf(info)
		i := slices.IndexFunc(devices, func(d Device) bool { return d.Name == name })
		if i < 0 {
			i, devices = len(devices), append(devices, Device{Name: name})
		}
		if addr := sourceOf(info).Addr(); addr.IsValid() && !slices.Contains(devices[i].Addrs, addr) {
			devices[i].Addrs = append(devices[i].Addrs, addr)
		}
	}
	return devices
}

func (l *library) Resolve(s Spec, local, remote netip.AddrPort) (Path, error) {
	info, err := l.find(s, local, remote)
	if err != nil {
		return nil, err
	}
	return &path{spec: s, info: info, sock: fd.NoSocket}, nil
}

func (l *library) find(s Spec, local, remote netip.AddrPort) (*C.struct_fi_info, error) {
	if s.AdapterByInterface {
		return s.onAdapterOf(local.Addr())
	}
	if !s.KernelSockets {
		// The query binds the address for a moment, and would hide a busy port.
		info, err := s.first(s.query(netip.AddrPortFrom(local.Addr(), 0), remote, false))
		if err == nil && local.Port() != 0 {
			setAddr(&info.src_addr, &info.src_addrlen, local)
		}
		return info, err
	}

	// The kernel picks the route, so a query, which lists every interface and
	// costs more than the handshake, is needed only once.
	template, ok := l.templates.Load(s)
	if !ok {
		loopback := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0)
		info, err := s.first(s.query(loopback, netip.AddrPort{}, false))
		if err != nil {
			return nil, err
		}
		template, ok = l.templates.LoadOrStore(s, info)
		if ok {
			C.fn_freeinfo(info)
		}
	}
	info := C.fn_dupinfo(template.(*C.struct_fi_info))
	setAddrs(info, local, remote)
	return info, nil
}

// findWildcard returns an info that listens on every device.
func (l *library) findWildcard(s Spec, addr netip.AddrPort) (*C.struct_fi_info, error) {
	if s.KernelSockets {
		return l.find(s, addr, netip.AddrPort{})
	}
	info, err := s.first(s.query(addr, netip.AddrPort{}, true))
	if err == nil {
		setAddrs(info, addr, netip.AddrPort{})
	}
	return info, err
}

type path struct {
	spec Spec
	info *C.struct_fi_info
	sock fd.Socket // a request's, where Spec.KernelSockets is set
}

func (p *path) Device() string {
	if p.spec.KernelSockets {
		return ""
	}
	return deviceOf(p.info)
}

func (p *path) Remote() netip.AddrPort {
	return parseSockaddr(unsafe.Slice((*byte)(p.info.dest_addr), p.info.dest_addrlen))
}

func (p *path) SetRemote(remote netip.AddrPort) {
	setAddr(&p.info.dest_addr, &p.info.dest_addrlen, remote)
}

func (p *path) Free() { C.fn_freeinfo(p.info) }

func sourceOf(info *C.struct_fi_info) netip.AddrPort {
	if info.addr_format != C.FI_SOCKADDR && info.addr_format != C.FI_SOCKADDR_IN && info.addr_format != C.FI_SOCKADDR_IN6 {
		return netip.AddrPort{}
	}
	return parseSockaddr(unsafe.Slice((*byte)(info.src_addr), info.src_addrlen))
}

func setAddrs(info *C.struct_fi_info, local, remote netip.AddrPort) {
	setAddr(&info.src_addr, &info.src_addrlen, local)
	setAddr(&info.dest_addr, &info.dest_addrlen, remote)
	switch {
	case local.Addr().Is4() || remote.Addr().Is4():
		info.addr_format = C.FI_SOCKADDR_IN
	case local.IsValid() || remote.IsValid():
		info.addr_format = C.FI_SOCKADDR_IN6
	}
}

// setAddr replaces an address that fi_freeinfo will free.
func setAddr(field *unsafe.Pointer, size *C.size_t, addr netip.AddrPort) {
	C.free(*field)
	*field, *size = nil, 0
	if addr.IsValid() {
		raw := sockaddr(addr)
		*field, *size = C.CBytes(raw), C.size_t(len(raw))
	}
}

// nameOf reads an address of any length with fi_getname or fi_getpeer.
func nameOf(call string, get func(buf unsafe.Pointer, size *C.size_t) C.int) ([]byte, error) {
	buf := make([]byte, syscall.SizeofSockaddrInet6)
	for {
		size := C.size_t(len(buf))
		ret := get(unsafe.Pointer(&buf[0]), &size)
		if int(size) > len(buf) && (ret == 0 || ret == -C.FI_ETOOSMALL) {
			buf = make([]byte, size)
			continue
		}
		if err := check(call, ret); err != nil {
			return nil, err
		}
		return buf[:size], nil
	}
}
