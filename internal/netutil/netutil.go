// Package netutil resolves and converts addresses, and words errors, as package net does.
package netutil

import (
	"context"
	"net"
	"net/netip"
)

// AddrPort converts a *net.TCPAddr, giving an IPv4 address its four-byte form.
func AddrPort(a net.Addr) netip.AddrPort {
	ap := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// Cause strips the *net.OpError that package net's errors come in, so that the
// caller can put its own round them.
func Cause(err error) error {
	if op, ok := err.(*net.OpError); ok { //nolint:errorlint // Only the outermost is replaced.
		return op.Err
	}
	return err
}

// IsTCP reports whether a network is one that fabrics can carry.
func IsTCP(network string) bool { return network == "tcp" || network == "tcp4" || network == "tcp6" }

type plainKey struct{}

// Plain marks the context of the library's own calls of package net, which "fabricnet go" would otherwise bring back to it.
func Plain(ctx context.Context) context.Context { return context.WithValue(ctx, plainKey{}, true) }

// IsPlain reports whether ctx has that mark.
func IsPlain(ctx context.Context) bool { return ctx.Value(plainKey{}) != nil }
