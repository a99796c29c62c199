package main

import (
	"context"
	"errors"
	"net/netip"

	"github.com/fabricnet/fabricnet/internal/provider"
)

const loopback = "127.0.0.1"

// errLinkLocal is what remains if a usable verbs lists no address. It then serves only
// the addresses that have a zone.
var errLinkLocal = errors.New("only on link-local addresses: give a device's interface an IP address")

// lookupOnDevice returns a fabric with the chosen device only, if one is chosen.
func lookupOnDevice(name string) (*provider.Provider, bool) {
	p, ok := provider.Lookup(name)
	if !ok {
		return nil, false
	}
	return p.On(provider.SelectDevice("")), true
}

func onVerbs(name string) bool {
	p, ok := provider.Lookup(name)
	return ok && p.OnVerbs
}

// selfHost returns the address at which this host reaches itself on a provider,
// or says why there is none.
func selfHost(ctx context.Context, name string) (string, error) {
	fabric, ok := lookupOnDevice(name)
	switch {
	case !ok:
		return loopback, nil
	case !fabric.OnVerbs:
		return loopback, fabric.Check(ctx)
	}
	devices, err := fabric.Devices(ctx)
	if err != nil {
		return "", err
	}
	addr := bestAddr(devices)
	if !addr.IsValid() {
		return "", errLinkLocal
	}
	return addr.String(), nil
}

// bestAddr returns the first IPv4 address, or else the first of any.
func bestAddr(devices []provider.Device) (best netip.Addr) {
	for _, d := range devices {
		for _, addr := range d.Addrs {
			if !best.IsValid() || addr.Is4() && !best.Is4() {
				best = addr
			}
		}
	}
	return best
}
