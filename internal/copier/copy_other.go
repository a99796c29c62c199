//go:build !amd64

package copier

// copyPastCache is an ordinary copy on this architecture.
func copyPastCache(dst, src []byte) int { return copy(dst, src) }
