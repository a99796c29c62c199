//go:build linux && cgo && !nofabric

package ofi

/*
#include <sys/mman.h>
#include "shim.h"
*/
import "C"

import (
	"syscall"
	"unsafe"
)

type region struct {
	mem []byte
	mr  *C.struct_fid_mr // nil if the provider takes unregistered memory only
}

func (d *domain) Register(size int) (Region, error) {
	mem := C.fn_map(C.size_t(size))
	if mem == nil {
		return nil, &Error{Call: "mmap", Code: Code(syscall.ENOMEM)}
	}
	r := &region{mem: unsafe.Slice((*byte)(mem), size)}
	// A region bound to an endpoint has to close before it, while receives
	// are still posted. cxi, which binds them, needs none for messages.
	if d.mrMode&(C.FI_MR_ENDPOINT|C.FI_MR_LOCAL) == C.FI_MR_ENDPOINT {
		return r, nil
	}
	// No remote access is granted: no key can reach this memory.
	key := C.uint64_t(d.lastKey.Add(1))
	mr, err := create("fi_mr_reg", func(out **C.struct_fid_mr) C.int {
		return C.fi_mr_reg(d.domain, mem, C.size_t(size), C.FI_SEND|C.FI_RECV, 0, key, 0, out, nil)
	})
	if err != nil {
		r.Unmap()
		return nil, err
	}
	r.mr = mr
	return r, nil
}

func (r *region) Bytes() []byte { return r.mem }

func (r *region) Desc() uintptr {
	if r.mr == nil {
		return 0
	}
	// It is read as an integer because some providers store one here.
	return *(*uintptr)(unsafe.Pointer(&r.mr.mem_desc))
}

func (r *region) Deregister() {
	if r.mr != nil {
		C.fi_close(&r.mr.fid)
	}
}

func (r *region) Unmap() { C.munmap(unsafe.Pointer(&r.mem[0]), C.size_t(len(r.mem))) }
