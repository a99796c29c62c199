//go:build !linux

package ep

import (
	"context"
	"errors"
	"net/netip"
)

// Check fails on these systems, so nothing gets this far.

func (*Provider) dialRDM(context.Context, netip.AddrPort, netip.AddrPort, Attach) (*Link, error) {
	return nil, errors.ErrUnsupported
}

func (*Provider) listenRDM(ListenOptions) (Listener, error) { return nil, errors.ErrUnsupported }
