//go:build !linux

package rdm

import (
	"context"
	"errors"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// Dial is never reached on this system, where every provider's Check fails.
func Dial(context.Context, *provider.Provider, ep.DialOptions) (*ep.Link, error) {
	return nil, errors.ErrUnsupported
}

// Listen is never reached on this system either.
func Listen(*provider.Provider, ep.ListenOptions) (ep.Listener, error) {
	return nil, errors.ErrUnsupported
}
