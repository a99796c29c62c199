//go:build !linux

package fabricnet

import (
	"errors"
	"syscall"
)

// A gauge is never made on this system, which has no fabric.
type gauge struct{ syscall.RawConn }

func newGauge(*Conn) (*gauge, error) { return nil, errors.ErrUnsupported }
func (*gauge) close()                {}
