//go:build !linux

package fabricnet

import "errors"

// A socket is never made on this system, which has no fabric to copy to or from.
type socket struct{ sink }

func socketOf(any) *socket { return nil }

func (*socket) awaitData() error            { return errors.ErrUnsupported }
func (*socket) readNow([]byte) (int, error) { return 0, errors.ErrUnsupported }
