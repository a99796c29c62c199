//go:build !linux

package budget

// usableMemory is not needed on this system, which has no fabric.
func usableMemory() int64 { return 0 }
