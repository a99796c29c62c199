package ofitest

import (
	"sync"
	"unsafe"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// AreaSize is the size of an Area.
const AreaSize = 64 << 20

// An Area is a domain's registered memory, which another domain can read.
type Area struct {
	own, peer []byte

	mu   sync.Mutex
	next int
	free map[int][]int // offsets, by size
}

// memory serves one pair of areas after another, since clearing it would take a test's whole time.
var memory = sync.OnceValue(func() []byte { return make([]byte, 2*AreaSize) })

// ShareMemory gives two unused domains an area each. Only one such pair may be in use at a time.
func ShareMemory(a, b *Domain) [2]*Area {
	first, second := memory()[:AreaSize:AreaSize], memory()[AreaSize:]
	a.area = &Area{own: first, peer: second, free: make(map[int][]int)}
	b.area = &Area{own: second, peer: first, free: make(map[int][]int)}
	return [2]*Area{a.area, b.area}
}

// OffsetOf returns where registered bytes lie in the area.
func (a *Area) OffsetOf(b []byte) int {
	return int(uintptr(unsafe.Pointer(unsafe.SliceData(b))) - uintptr(unsafe.Pointer(unsafe.SliceData(a.own))))
}

// Peer returns the other domain's area.
func (a *Area) Peer() []byte { return a.peer }

func (a *Area) register(size int) ofi.Region {
	a.mu.Lock()
	defer a.mu.Unlock()
	offset := a.next
	if free := a.free[size]; len(free) > 0 {
		offset, a.free[size] = free[0], free[1:]
	} else {
		a.next += size
	}
	return areaRegion{a.own[offset:][:size:size], a}
}

type areaRegion struct {
	region
	area *Area
}

// Unmap leaves the bytes, since the peer may be reading them after a close.
func (r areaRegion) Unmap() {
	a := r.area
	a.mu.Lock()
	defer a.mu.Unlock()
	a.free[len(r.region)] = append(a.free[len(r.region)], a.OffsetOf(r.region))
}
