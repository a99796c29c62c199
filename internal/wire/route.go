package wire

import (
	"encoding/binary"
	"net/netip"
)

// routeLen leaves a hello with its route within the 55 bytes that verbs carries.
const routeLen = 34

// A Route is a connection's addresses as one end sees them. If the two ends'
// differ, something between them translates addresses, and may well choose a
// server for each connection.
type Route struct {
	dialer   netip.Addr
	listener netip.AddrPort
}

// RouteOf returns the route between two addresses. It leaves zones out, since
// each host has its own.
func RouteOf(dialer netip.Addr, listener netip.AddrPort) Route {
	plain := func(ip netip.Addr) netip.Addr { return netip.AddrFrom16(ip.As16()) }
	return Route{plain(dialer), netip.AddrPortFrom(plain(listener.Addr()), listener.Port())}
}

// Append appends r to a hello.
func (r Route) Append(hello []byte) []byte {
	dialer, listener := r.dialer.As16(), r.listener.Addr().As16()
	hello = append(append(hello, dialer[:]...), listener[:]...)
	return binary.LittleEndian.AppendUint16(hello, r.listener.Port())
}

// ParseRoute returns the route that follows a hello. If there is none, the
// result equals no route.
func ParseRoute(hello []byte) Route {
	if len(hello) < GreetingLen+routeLen {
		return Route{}
	}
	b := hello[GreetingLen:]
	listener := netip.AddrPortFrom(netip.AddrFrom16([16]byte(b[16:])), binary.LittleEndian.Uint16(b[32:]))
	return Route{netip.AddrFrom16([16]byte(b)), listener}
}
