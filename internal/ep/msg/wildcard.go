package msg

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/rdmaport"
)

// A wildcard is a listener for both IP versions, which may take several passive endpoints.
type wildcard struct {
	addr  netip.AddrPort
	parts []ep.Listener

	mu      sync.Mutex // It keeps the parts' reports of their health in order.
	serving map[netip.Addr]bool
}

// listenOnBothFamilies serves every address, as package net's wildcard listener does.
func listenOnBothFamilies(p *provider.Provider, o ep.ListenOptions) (ep.Listener, error) {
	w := &wildcard{addr: netip.AddrPortFrom(netip.IPv6Unspecified(), o.Addr.Port()), serving: make(map[netip.Addr]bool)}
	for _, ip := range wildcardAddrs(p) {
		// Any other failure means that the provider lacks that address or its IP version.
		if err := w.add(p, o, ip); errors.Is(err, syscall.EADDRINUSE) || ofi.IsShortage(err) {
			_ = w.Close() // The error that matters is the first.
			return nil, err
		}
	}
	if len(w.parts) > 0 {
		return w, nil
	}
	o.Addr = netip.AddrPortFrom(netip.IPv4Unspecified(), o.Addr.Port()) // This is for hosts where IPv6 is off.
	return listen(p, o)
}

// wildcardAddrs returns what to bind for both IP versions. Package net clears IPV6_V6ONLY
// and binds "::". libfabric cannot clear that option, and iWARP adapters ignore it.
func wildcardAddrs(p *provider.Provider) []netip.Addr {
	any4, any6 := netip.IPv4Unspecified(), netip.IPv6Unspecified()
	if p.Set.BindsOnlyIPv6() {
		return []netip.Addr{any6, any4}
	}
	if !p.OnVerbs || !slices.ContainsFunc(rdmaport.List(p.Set.Sysfs()), rdmaport.Port.IsIWARP) {
		return []netip.Addr{any6}
	}
	// Linux lets no IPv6 address share a port with 0.0.0.0, unless bindv6only is set.
	// So where the devices have an IPv6 address, each of their addresses is bound singly.
	devices, _ := p.Devices(context.Background()) // Then binding the wildcard gives the reason.
	var addrs []netip.Addr
	for _, d := range devices {
		addrs = append(addrs, d.Addrs...)
	}
	if !slices.ContainsFunc(addrs, netip.Addr.Is6) {
		return []netip.Addr{any4}
	}
	return addrs
}

// add binds one more address on the wildcard's port, which the first of them may choose.
func (w *wildcard) add(p *provider.Provider, o ep.ListenOptions, ip netip.Addr) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	o.Addr, o.Gate = netip.AddrPortFrom(ip, w.addr.Port()), partGate{o.Gate, w, ip}
	part, err := listen(p, o)
	if err != nil {
		return err
	}
	w.addr = netip.AddrPortFrom(w.addr.Addr(), part.Addr().Port())
	w.parts = append(w.parts, part)
	w.serving[ip] = true
	return nil
}

func (w *wildcard) Addr() netip.AddrPort { return w.addr }

func (w *wildcard) Close() error {
	var errs []error
	for _, part := range w.parts {
		errs = append(errs, part.Close())
	}
	return errors.Join(errs...)
}

// A partGate is the gate for one of a wildcard's addresses.
type partGate struct {
	ep.Gate
	w  *wildcard
	ip netip.Addr
}

// Health reports an outage only when no part is left. A wildcard outlives any one address.
func (g partGate) Health(err error) {
	g.w.mu.Lock()
	defer g.w.mu.Unlock()
	delete(g.w.serving, g.ip)
	if err == nil {
		g.w.serving[g.ip] = true
	}
	if err == nil || len(g.w.serving) == 0 {
		g.Gate.Health(err)
	}
}
