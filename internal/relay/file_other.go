//go:build !linux

package relay

import "io"

// fileOf is never called on this system, which has no fabric to copy to.
func fileOf(io.Reader) io.ReadSeeker { return nil }
