package copier

import "unsafe"

const cacheLine = 64

// copyPastCache is copy with stores that go straight to memory.
func copyPastCache(dst, src []byte) int {
	n := min(len(dst), len(src))
	head := min(n, int(-uintptr(unsafe.Pointer(unsafe.SliceData(dst)))%cacheLine))
	lines := (n - head) / cacheLine
	copy(dst[:head], src)
	if lines > 0 {
		streamLines(&dst[head], &src[head], lines)
	}
	done := head + lines*cacheLine
	copy(dst[done:n], src[done:])
	return n
}

// streamLines copies whole cache lines with non-temporal stores, and orders them before later stores.
//
//go:noescape
func streamLines(dst, src *byte, lines int)
