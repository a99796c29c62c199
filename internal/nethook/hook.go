//go:build linux

// Package nethook is what package net calls in a program that "fabricnet go" has built. That
// command gives net's TCP types a field for the connections and listeners that are made here.
package nethook

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// takes reports whether a call is for this package. The functions below leave the others to package net, by returning two nils.
func takes(ctx context.Context, network string) bool {
	if ctx == nil || !netutil.IsTCP(network) || netutil.IsPlain(ctx) {
		return false
	}
	names, _ := provider.Select(nil)
	return !slices.Equal(names, []string{transport.Kernel})
}

// Dial is [net.Dialer.DialContext].
func Dial(ctx context.Context, d *net.Dialer, network, address string) (net.Conn, error) {
	if !takes(ctx, network) || d.MultipathTCP() || d.Cancel != nil { //nolint:staticcheck // Only package net obeys Cancel.
		return nil, nil
	}
	ours := fabricnet.Dialer{
		Timeout: d.Timeout, Deadline: d.Deadline, LocalAddr: d.LocalAddr, FallbackDelay: d.FallbackDelay,
		Resolver: d.Resolver, Control: d.Control, ControlContext: d.ControlContext,
	}
	ours.KeepAlive, ours.KeepAliveConfig = keepAlive(d.KeepAlive, d.KeepAliveConfig)
	ours.Logger = logger()
	return newConn(ours.DialContext(ctx, network, address))
}

// Listen is [net.ListenConfig.Listen].
func Listen(ctx context.Context, lc *net.ListenConfig, network, address string) (net.Listener, error) {
	// A Control function may set what only one kind of socket takes.
	if !takes(ctx, network) || lc.Control != nil && lc.MultipathTCP() != new(net.ListenConfig).MultipathTCP() {
		return nil, nil
	}
	ours := fabricnet.ListenConfig{Control: lc.Control}
	ours.KeepAlive, ours.KeepAliveConfig = keepAlive(lc.KeepAlive, lc.KeepAliveConfig)
	ours.Logger = logger()
	ln, err := ours.Listen(ctx, network, address)
	settings := ours.KeepAliveConfig
	if !settings.Enable {
		settings = net.KeepAliveConfig{Enable: ours.KeepAlive == 0}
	}
	return newListener(settings, ln, err)
}

// Adopt follows [net.FileListener].
func Adopt(ln *net.TCPListener) (net.Listener, error) {
	if !takes(context.Background(), "tcp") {
		return nil, nil
	}
	ours := fabricnet.ListenConfig{Config: fabricnet.Config{Logger: logger()}}
	adopted, err := ours.Adopt(context.Background(), ln)
	return newListener(net.KeepAliveConfig{Enable: true}, adopted, err)
}

// keepAlive translates package net's settings, whose period is only the idle time.
func keepAlive(period time.Duration, config net.KeepAliveConfig) (time.Duration, net.KeepAliveConfig) {
	if !config.Enable && period > 0 {
		config = net.KeepAliveConfig{Enable: true, Idle: period}
	}
	return min(period, 0), config
}
