//go:build !linux

package fd

// CheckFree finds no shortage on this system, which has no fabric.
func CheckFree(int) error { return nil }
