package shm

import (
	"fmt"
	"net/netip"
)

// A listener's socket is named after its address. Anyone can take any name, so a name proves
// nothing: either both ends have one user, or the listener's TCP port vouches for them.

// socketName takes the zero address for a wildcard of both IP versions.
func socketName(ip netip.Addr, port uint16) string {
	host := "*"
	if ip.IsValid() {
		host = ip.WithZone("").String()
	}
	return fmt.Sprintf("@fabricnet/%s/%d", host, port)
}

// connectionName is short enough for a socket's name, whatever the addresses.
func connectionName(local, remote netip.AddrPort) string {
	return fmt.Sprintf("@fabricnet/%x.%d>%x.%d", local.Addr().As16(), local.Port(), remote.Addr().As16(), remote.Port())
}

// servers returns the listening addresses that would serve ip, nearest first.
func servers(ip netip.Addr) []netip.Addr {
	if ip.Is4() {
		return []netip.Addr{ip, netip.IPv4Unspecified(), {}}
	}
	return []netip.Addr{ip, netip.IPv6Unspecified(), {}}
}
