//go:build !linux

package relay

import (
	"errors"

	"github.com/fabricnet/fabricnet/internal/transport"
)

// A Socket is never made on this system, which has no fabric to copy to or from.
type Socket struct{ transport.Sink }

// SocketOf returns nil.
func SocketOf(any) *Socket { return nil }

// AwaitData is never called.
func (*Socket) AwaitData() error { return errors.ErrUnsupported }

func (*Socket) readNow([]byte) (int, error) { return 0, errors.ErrUnsupported }
