package main

import (
	"context"
	"net"
	"net/netip"
	"strings"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
)

// A route is the provider that a dial would take, if any.
type route struct {
	Address  string           `json:"address"`
	Provider string           `json:"provider,omitzero"`
	Device   string           `json:"device,omitzero"`
	Skipped  []providerStatus `json:"skipped,omitzero"`
}

// findRoute asks the library. Routes do not depend on the port, so that is optional.
func findRoute(ctx context.Context, cfg fabricnet.Config, address string) (*route, error) {
	name, service, err := net.SplitHostPort(address)
	if err != nil {
		name, service = strings.Trim(address, "[]"), "0"
	}
	if _, err := net.DefaultResolver.LookupPort(ctx, "tcp", service); err != nil || name == "" {
		return nil, cmdline.Usagef("bad address %q: write HOST or HOST:PORT, such as 127.0.0.1:7000", address)
	}
	found, err := (&fabricnet.Dialer{Config: cfg}).Route(ctx, "tcp", net.JoinHostPort(name, service))
	r := &route{Address: formatRemote(found.Remote), Provider: found.Provider, Device: found.Device}
	for _, skip := range found.Skipped {
		r.Skipped = append(r.Skipped, providerStatus{Name: skip.Provider, Reason: skip.Reason})
	}
	return r, err
}

func formatRemote(remote netip.AddrPort) string {
	if remote.Port() == 0 {
		return remote.Addr().String()
	}
	return remote.String()
}
