package main

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"strings"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// A route is the provider that a dial would take, if any.
type route struct {
	Address  string           `json:"address"`
	Provider string           `json:"provider,omitzero"`
	Device   string           `json:"device,omitzero"`
	Skipped  []providerStatus `json:"skipped,omitzero"`
}

// lookup resolves address. Routes do not depend on the port, so it is optional.
func lookup(ctx context.Context, address string) ([]netip.AddrPort, error) {
	name, service, err := net.SplitHostPort(address)
	if err != nil {
		name, service = strings.Trim(address, "[]"), "0"
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil || name == "" {
		return nil, usagef("bad address %q: write HOST or HOST:PORT, such as 127.0.0.1:7000", address)
	}
	ips, err := net.DefaultResolver.LookupIPAddr(ctx, name)
	var remotes []netip.AddrPort
	for _, ip := range ips {
		addr, _ := netip.AddrFromSlice(ip.IP)
		remotes = append(remotes, netip.AddrPortFrom(addr.Unmap().WithZone(ip.Zone), uint16(port)))
	}
	return remotes, err
}

// findRoute goes through providers and addresses in a dialer's order.
func findRoute(ctx context.Context, listed []string, remotes []netip.AddrPort) *route {
	r := &route{Address: formatRemote(remotes[0])}
	for _, name := range listed {
		var first error
		for _, remote := range remotes {
			device, err := reach(ctx, name, remote)
			if err == nil {
				r.Address, r.Provider, r.Device = formatRemote(remote), name, device
				return r
			}
			first = cmp.Or(first, err)
		}
		r.Skipped = append(r.Skipped, providerStatus{Name: name, Reason: first.Error()})
	}
	return r
}

func reach(ctx context.Context, name string, remote netip.AddrPort) (device string, err error) {
	// Some systems refuse port 0 as a destination.
	remote = netip.AddrPortFrom(remote.Addr(), max(remote.Port(), 1))
	if p, ok := lookupOnDevice(name); ok {
		return p.Reach(ctx, remote)
	}
	_, err = provider.Source(netip.Addr{}, remote)
	return "", netutil.Cause(err)
}

func formatRemote(remote netip.AddrPort) string {
	if remote.Port() == 0 {
		return remote.Addr().String()
	}
	return remote.String()
}
