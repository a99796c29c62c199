package dial

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"net/netip"

	"github.com/fabricnet/fabricnet/internal/netutil"
)

// addresses resolves a request's addresses as package net does. The address and the port of local may be unset.
func addresses(ctx context.Context, req *Request) (local netip.AddrPort, remotes []netip.AddrPort, err error) {
	resolved, err := netutil.Resolve(ctx, cmp.Or(req.Resolver, net.DefaultResolver), req.Network, req.Address)
	if err != nil {
		return local, nil, err
	}
	if req.Address == "" {
		return local, nil, errors.New("missing address")
	}
	if local, err = localAddr(req.LocalAddr); err != nil {
		return local, nil, err
	}
	for _, remote := range resolved {
		for _, ip := range targets(req.Network, local.Addr(), remote.Addr()) {
			if !local.Addr().IsValid() || local.Addr().Is4() == ip.Is4() {
				remotes = append(remotes, netip.AddrPortFrom(ip, remote.Port()))
			}
		}
	}
	if len(remotes) == 0 {
		return local, nil, &net.AddrError{Err: "no suitable address found", Addr: req.LocalAddr.String()}
	}
	return local, remotes, nil
}

func localAddr(addr net.Addr) (netip.AddrPort, error) {
	if addr == nil {
		return netip.AddrPort{}, nil
	}
	tcp, ok := addr.(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}, &net.AddrError{Err: "mismatched local address type", Addr: addr.String()}
	}
	if tcp != nil && (tcp.Port < 0 || tcp.Port > math.MaxUint16) {
		return netip.AddrPort{}, &net.AddrError{Err: "invalid port", Addr: tcp.String()}
	}
	local := netutil.AddrPort(tcp)
	if local.Addr().IsUnspecified() {
		return netip.AddrPortFrom(netip.Addr{}, local.Port()), nil
	}
	return local, nil
}

// targets turns an unspecified address into the local system's.
func targets(network string, local, ip netip.Addr) []netip.Addr {
	loopback4 := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	switch {
	case !ip.IsUnspecified():
		return []netip.Addr{ip}
	case network == "tcp6", network == "tcp" && local.Is6():
		return []netip.Addr{netip.IPv6Loopback()}
	case ip.Is4():
		return []netip.Addr{loopback4}
	default:
		return []netip.Addr{netip.IPv6Loopback(), loopback4}
	}
}

// wildcardLike returns the unspecified address of ip's family.
func wildcardLike(ip netip.Addr) netip.Addr {
	if ip.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}
