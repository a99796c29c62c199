//go:build linux && cgo && !nofabric

package ofi

// #include "shim.h"
import "C"

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/fabricnet/fabricnet/internal/ofi/fd"
)

// hints asks for what every supported provider and release accepts.
func (s Spec) hints() *C.struct_fi_info {
	h := C.fn_dupinfo(nil)
	h.caps = C.FI_MSG
	if s.RemoteOnly {
		h.caps |= C.FI_REMOTE_COMM
	}
	if s.Directed {
		h.caps |= C.FI_DIRECTED_RECV
	}
	h.mode = C.FI_CONTEXT | C.FI_CONTEXT2
	h.fabric_attr.prov_name = C.CString(s.Provider)
	h.ep_attr._type = C.FI_EP_MSG
	if s.RDM {
		h.ep_attr._type = C.FI_EP_RDM
	}
	h.domain_attr.mr_mode = C.FI_MR_LOCAL | C.FI_MR_ALLOCATED | C.FI_MR_PROV_KEY | C.FI_MR_VIRT_ADDR | C.FI_MR_ENDPOINT
	h.domain_attr.threading = C.FI_THREAD_DOMAIN
	if s.ThreadSafe {
		h.domain_attr.threading = C.FI_THREAD_SAFE
	}
	h.tx_attr.msg_order, h.rx_attr.msg_order = C.FI_ORDER_SAS, C.FI_ORDER_SAS
	return h
}

// query returns the list of matches, which the caller frees.
func (s Spec) query(local, remote netip.AddrPort, wildcard bool) (*C.struct_fi_info, error) {
	hints := s.hints()
	defer C.fn_freeinfo(hints)
	setAddrs(hints, local, remote)
	var flags C.uint64_t
	var service *C.char
	if wildcard { // Naming the address would tie a verbs listener to the first device.
		setAddr(&hints.src_addr, &hints.src_addrlen, netip.AddrPort{})
		flags, service = C.FI_SOURCE, C.CString("0")
		defer C.free(unsafe.Pointer(service))
	}
	var list *C.struct_fi_info
	if err := check("fi_getinfo", C.fn_getinfo(service, flags, hints, &list)); err != nil {
		return nil, err
	}
	return list, nil
}

func (l *library) Rescan(s Spec) {
	// FI_RESCAN is missing from the oldest headers that this package builds with.
	const rescanFlag = 1 << 35
	if s.RescanFrom == (Version{}) || l.version.Before(s.RescanFrom) {
		return
	}
	hints := s.hints()
	defer C.fn_freeinfo(hints)
	var list *C.struct_fi_info
	if C.fn_getinfo(nil, rescanFlag, hints, &list) == 0 { // After a failure the old list stays.
		C.fn_freeinfo(list)
	}
}

// matches reports whether info is the provider itself, and not a layer over it.
func (s Spec) matches(info *C.struct_fi_info) bool {
	return strings.EqualFold(C.GoString(info.fabric_attr.prov_name), s.Provider)
}

// best returns a copy of the best match, with queues as shallow as s asks: hardware
// pins those too. That is the given adapter, if it is among them.
func (s Spec) best(list *C.struct_fi_info, adapter string) (*C.struct_fi_info, error) {
	var best *C.struct_fi_info
	for info := list; info != nil; info = info.next {
		// A verbs listener on every device has no depth of its own.
		depth := min(info.tx_attr.size, info.rx_attr.size)
		if s.matches(info) && (depth == 0 || depth >= s.queueSize()) && (best == nil || isBetter(deviceOf(info), deviceOf(best), adapter)) {
			best = info
		}
	}
	if best == nil {
		return nil, &Error{Call: "fi_getinfo", Code: NoData}
	}
	best = C.fn_dupinfo(best)
	s.trim(best)
	return best, nil
}

// isBetter compares a device with an earlier match. Before release 1.20, verbs
// takes mlx5_10 for a match when it has found mlx5_1.
func isBetter(device, earlier, adapter string) bool {
	return !SameDevice(earlier, adapter) && (SameDevice(device, adapter) || device != earlier && strings.HasPrefix(earlier, device))
}

func deviceOf(info *C.struct_fi_info) string { return C.GoString(info.domain_attr.name) }

// first returns the best match of a query, which it frees.
func (s Spec) first(list *C.struct_fi_info, err error) (*C.struct_fi_info, error) {
	if err != nil {
		return nil, err
	}
	defer C.fn_freeinfo(list)
	return s.best(list, "")
}

// onAdapterOf is first for a provider that has AdapterByInterface.
func (s Spec) onAdapterOf(ip netip.Addr) (*C.struct_fi_info, error) {
	list, err := s.query(netip.AddrPort{}, netip.AddrPort{}, false)
	if err != nil {
		return nil, err
	}
	defer C.fn_freeinfo(list)
	return s.best(list, cmp.Or(s.Adapter, adapterOf(ip)))
}

// adapterOf names the adapter behind the interface that has ip, or returns "".
func adapterOf(ip netip.Addr) string {
	name, _ := fd.InterfaceOf(ip) // Then no directory is found.
	for _, class := range []string{"infiniband", "cxi"} {
		if adapters, _ := os.ReadDir(filepath.Join("/sys/class/net", name, "device", class)); len(adapters) > 0 {
			return adapters[0].Name()
		}
	}
	return ""
}

func (s Spec) queueSize() C.size_t { return C.size_t(max(s.QueueSize, s.Depth)) }

func (s Spec) trim(info *C.struct_fi_info) {
	info.tx_attr.size, info.rx_attr.size = s.queueSize(), s.queueSize()
	if !s.RDM {
		info.tx_attr.iov_limit, info.rx_attr.iov_limit = 1, 1
	}
}
