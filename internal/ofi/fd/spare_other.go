//go:build !linux

package fd

// CheckFree finds no shortage on this system, which has no fabric.
func CheckFree(int) error { return nil }

// HandshakeLimit serves only the simulation on this system.
func HandshakeLimit(backlog int) int { return backlog }
