//go:build !linux

package fabricnet

import "io"

// fileOf is never called on this system, which has no fabric to copy to.
func fileOf(io.Reader) io.ReadSeeker { return nil }
