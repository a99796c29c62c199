package netutil

import (
	"context"
	"net"
	"net/netip"
)

// Resolve parses and looks up address as package net does. An empty host
// gives one unspecified address.
func Resolve(ctx context.Context, r *net.Resolver, network, address string) ([]netip.AddrPort, error) {
	if !IsTCP(network) {
		return nil, net.UnknownNetworkError(network)
	}
	var host string
	var port int
	if address != "" {
		var service string
		var err error
		if host, service, err = net.SplitHostPort(address); err != nil {
			return nil, err
		}
		if port, err = r.LookupPort(ctx, network, service); err != nil {
			return nil, err
		}
	}
	if host == "" {
		host = "0.0.0.0"
		if network == "tcp6" {
			host = "::"
		}
	}
	ips, err := lookup(Plain(ctx), r, network, host)
	if err != nil {
		return nil, err
	}

	var addrs []netip.AddrPort
	for _, ip := range ips {
		addr := AddrPort(&net.TCPAddr{IP: ip.IP, Port: port, Zone: ip.Zone})
		if network == "tcp" || addr.Addr().Is4() == (network == "tcp4") {
			addrs = append(addrs, addr)
		} else if addr.Addr().IsUnspecified() && network == "tcp4" {
			addrs = append(addrs, netip.AddrPortFrom(netip.IPv4Unspecified(), addr.Port()))
		}
	}
	if len(addrs) == 0 {
		return nil, &net.AddrError{Err: "no suitable address found", Addr: host}
	}
	return addrs, nil
}

// lookup spares tcp4 the wait for IPv6 addresses. For tcp6, LookupNetIP would drop their zones.
func lookup(ctx context.Context, r *net.Resolver, network, host string) ([]net.IPAddr, error) {
	if _, err := netip.ParseAddr(host); err == nil || network != "tcp4" {
		return r.LookupIPAddr(ctx, host)
	}
	addrs, err := r.LookupNetIP(ctx, "ip4", host)
	ips := make([]net.IPAddr, len(addrs))
	for i, addr := range addrs {
		ips[i] = net.IPAddr{IP: addr.AsSlice()}
	}
	return ips, err
}

// TCPAddr is the reverse of [AddrPort].
func TCPAddr(ap netip.AddrPort) *net.TCPAddr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port()))
}
