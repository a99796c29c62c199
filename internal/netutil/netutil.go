// Package netutil resolves and converts addresses, and words errors, as package net does.
package netutil

import (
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
