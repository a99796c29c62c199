package shm

import (
	"fmt"
	"net/netip"
	"os"
)

// A listener's socket is named after its user and its address. Anyone can take
// any name, as with a port, so each end asks the kernel who the other is.

// socketName takes the zero address for a wildcard of both IP versions.
func socketName(ip netip.Addr, port uint16) string {
	host := "*"
	if ip.IsValid() {
		host = ip.WithZone("").String()
	}
	return fmt.Sprintf("@fabricnet/%d/%s/%d", os.Geteuid(), host, port)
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

// rivals returns the listening addresses that TCP would not let share a port with ip.
func rivals(ip netip.Addr, hostAddrs func() []netip.Addr) []netip.Addr {
	if ip.IsValid() && !ip.IsUnspecified() {
		return servers(ip)
	}
	all := []netip.Addr{{}}
	for _, other := range append(hostAddrs(), netip.IPv4Unspecified(), netip.IPv6Unspecified()) {
		if !ip.IsValid() || ip.Is4() == other.Is4() {
			all = append(all, other)
		}
	}
	return all
}

// connect connects to a listener of this user's. It never waits.
func connect(system System, from, name string) (Socket, error) {
	socket, err := system.Dial(from, name)
	if err == nil && !socket.SameUser() {
		_ = socket.Close() // Nothing has been written.
		return nil, errOtherUser
	}
	return socket, err
}
