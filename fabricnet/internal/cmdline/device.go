package cmdline

import (
	"context"
	"errors"
	"net/netip"
	"strings"

	"github.com/fabricnet/fabricnet"
)

const loopback = "127.0.0.1"

// ErrLinkLocal is what remains if a usable verbs lists no address. Verbs then serves only
// the addresses that have a zone.
var ErrLinkLocal = errors.New("only on link-local addresses: give a device's interface an IP address")

// OnVerbs reports whether the named provider needs an RDMA device.
func OnVerbs(name string) bool { return strings.HasPrefix(name, "verbs") }

// selfHost returns the address at which this host reaches itself on a provider,
// or says why there is none.
func selfHost(ctx context.Context, name string) (string, error) {
	p := new(fabricnet.Config).Inspect(ctx, name)
	if p.Err != nil || !OnVerbs(name) {
		return loopback, p.Err
	}
	addr := bestAddr(p.Devices)
	if !addr.IsValid() {
		return "", ErrLinkLocal
	}
	return addr.String(), nil
}

// bestAddr returns the first IPv4 address, or else the first of any.
func bestAddr(devices []fabricnet.Device) (best netip.Addr) {
	for _, d := range devices {
		for _, addr := range d.Addrs {
			if !best.IsValid() || addr.Is4() && !best.Is4() {
				best = addr
			}
		}
	}
	return best
}
