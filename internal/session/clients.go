package session

import (
	"net/netip"
	"sync"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// clients counts what each client host holds of a listener, and gives out the
// ports by which its connections differ. Only the listener can do that: the
// processes of a host know nothing of each other's links.
type clients struct {
	limits Limits
	turn   *portTurn

	mu               sync.Mutex
	conns, endpoints int
	hosts            map[netip.Addr]*host
}

type host struct {
	conns, endpoints int
	ports            ports
}

func newClients(limits Limits, turn *portTurn) *clients {
	return &clients{limits: limits, turn: turn, hosts: make(map[netip.Addr]*host)}
}

// update calls f with the host's entry, which lasts while it counts anything.
func (c *clients) update(ip netip.Addr, f func(*host)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.hosts[ip]
	if h == nil {
		h = new(host)
		c.hosts[ip] = h
	}
	f(h)
	if h.conns == 0 && h.endpoints == 0 {
		delete(c.hosts, ip)
	}
}

// addConn returns the address that a new connection from client is to have.
func (c *clients) addConn(client netip.AddrPort, wish portWish) (remote netip.AddrPort, verdict wire.Kind) {
	c.update(client.Addr(), func(h *host) {
		switch {
		case h.conns >= c.limits.ConnsPerHost:
			verdict = wire.RefusedHostConns
		case c.conns >= c.limits.Conns:
			verdict = wire.RefusedConns
		case wish == portNamed && h.ports.assigned(client.Port()):
			verdict = wire.RefusedPort
		default:
			remote, verdict = netip.AddrPortFrom(client.Addr(), h.ports.take(client.Port(), wish, c.turn)), wire.Welcome
			h.conns++
			c.conns++
		}
	})
	return remote, verdict
}

func (c *clients) removeConn(remote netip.AddrPort) {
	c.update(remote.Addr(), func(h *host) {
		h.ports.free(remote.Port())
		h.conns--
		c.conns--
	})
}

func (c *clients) addEndpoint(ip netip.Addr) (verdict wire.Kind) {
	c.update(ip, func(h *host) {
		switch {
		case h.endpoints >= c.limits.EndpointsPerHost:
			verdict = wire.RefusedHostEndpoints
		case c.endpoints >= c.limits.Endpoints:
			verdict = wire.RefusedEndpoints
		default:
			verdict = wire.Welcome
			h.endpoints++
			c.endpoints++
		}
	})
	return verdict
}

func (c *clients) removeEndpoint(ip netip.Addr) {
	c.update(ip, func(h *host) {
		h.endpoints--
		c.endpoints--
	})
}
