package main

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
)

// A route is the provider that a dial would take, if any.
type route struct {
	Address  string           `json:"address"`
	Dialed   bool             `json:"dialed"`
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
	return newRoute(formatRemote(found.Remote), found.Info), err
}

// dialRoute makes a connection, which the server sees.
func dialRoute(ctx context.Context, cfg fabricnet.Config, address string) (*route, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, cmdline.Usagef("bad address %q: --dial needs HOST:PORT, such as 127.0.0.1:7000", address)
	}
	cfg.Logger = nil // The output has the reasons.
	c, err := (&fabricnet.Dialer{Config: cfg, Timeout: 15 * time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	r := newRoute(c.RemoteAddr().String(), c.(*fabricnet.Conn).Info())
	r.Dialed = true
	return r, c.Close()
}

func newRoute(address string, info fabricnet.Info) *route {
	r := &route{Address: address, Provider: info.Provider, Device: info.Device}
	for _, skip := range info.Skipped {
		r.Skipped = append(r.Skipped, providerStatus{Name: skip.Provider, Reason: skip.Reason})
	}
	return r
}

func formatRemote(remote netip.AddrPort) string {
	if remote.Port() == 0 {
		return remote.Addr().String()
	}
	return remote.String()
}
