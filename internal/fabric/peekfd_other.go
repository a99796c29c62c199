//go:build !linux

package fabric

import (
	"errors"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/stream"
)

// A peekFD is never made on this system, which has no fabric.
type peekFD struct{ syscall.RawConn }

func newPeekFD(*stream.Stream) (*peekFD, error) { return nil, errors.ErrUnsupported }
func (*peekFD) close()                          {}
