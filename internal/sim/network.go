package sim

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

// A Cable is one of the two networks that join all machines.
type Cable int

// Ethernet carries sockets, and so the provider tcp too. Fabric carries verbs.
const (
	Ethernet Cable = iota
	Fabric
)

// network is the cables and the ports of a world. The world's lock guards it.
type network struct {
	cuts     map[plug]int // how many cuts of each are under way
	stalled  []*pipe      // that wait for a cut to be mended
	ports    map[port]any // to a *passive, a *socketListener or a *unixListener
	lastPort uint16
	rules    map[netip.AddrPort]Rule
}

type plug struct {
	machine netip.Addr
	cable   Cable
}

// Each cable has port numbers of its own. A Unix socket has only a name.
type port struct {
	name  string
	addr  netip.AddrPort
	cable Cable
}

// A Rule is what a firewall does to the TCP connections for one address.
type Rule struct {
	Reject, Drop bool
	RedirectTo   netip.AddrPort
}

// SetRule applies to the connections that are made from now on.
func (w *World) SetRule(addr netip.AddrPort, r Rule) {
	defer w.lock()()
	if w.rules == nil {
		w.rules = make(map[netip.AddrPort]Rule)
	}
	w.rules[addr] = r
}

// Cut unplugs one of a machine's addresses from a cable until mend is called. Nothing is lost, since both networks send again.
func (w *World) Cut(machine netip.Addr, cable Cable) (mend func()) {
	defer w.lock()()
	if w.cuts == nil {
		w.cuts = make(map[plug]int)
	}
	w.cuts[plug{machine, cable}]++
	return func() {
		defer w.lock()()
		w.cuts[plug{machine, cable}]--
		stalled := w.stalled
		w.stalled = nil
		for _, p := range stalled {
			p.retry()
		}
	}
}

func (n *network) connected(a, b netip.Addr, cable Cable) bool {
	return n.cuts[plug{a, cable}]+n.cuts[plug{b, cable}] == 0
}

// ephemeral gives addr a port if it has none. No port is given out twice.
func (n *network) ephemeral(addr netip.AddrPort) netip.AddrPort {
	if addr.Port() != 0 {
		return addr
	}
	n.lastPort++
	return netip.AddrPortFrom(addr.Addr(), 32768+n.lastPort)
}

// bind reports false if one of the ports has another listener.
func (n *network) bind(listener any, ports ...port) bool {
	if n.ports == nil {
		n.ports = make(map[port]any)
	}
	if slices.ContainsFunc(ports, func(p port) bool { return n.ports[p] != nil }) {
		return false
	}
	for _, p := range ports {
		n.ports[p] = listener
	}
	return true
}

func (n *network) unbind(listener any) {
	maps.DeleteFunc(n.ports, func(_ port, bound any) bool { return bound == listener })
}

// A pipe carries packets one way, reliably and in order. The world's lock guards it.
type pipe struct {
	world    *World
	from, to netip.Addr
	cable    Cable

	packets []packet
	lastDue time.Duration
	moving  bool // An event will look at the first packet.
}

type packet struct {
	due  time.Duration
	size int
	// arrive reports false if the receiver has no room. The pipe then waits for retry.
	arrive func() bool
}

func (w *World) newPipes(a, b netip.Addr, cable Cable) [2]*pipe {
	return [2]*pipe{{world: w, from: a, to: b, cable: cable}, {world: w, from: b, to: a, cable: cable}}
}

func (p *pipe) up() bool { return p.world.connected(p.from, p.to, p.cable) }

func (p *pipe) send(size int, arrive func() bool) {
	w := p.world
	p.lastDue = max(p.lastDue, w.Now()+w.Latency+w.upTo(w.Latency/4)) + time.Duration(size)*time.Microsecond/time.Duration(w.Rate)
	p.packets = append(p.packets, packet{p.lastDue, size, arrive})
	p.retry()
}

// signal sends a packet that needs no room.
func (p *pipe) signal(arrive func()) {
	p.send(0, func() bool {
		arrive()
		return true
	})
}

// discard drops the packets that have not arrived.
func (p *pipe) discard() { p.packets = nil }

// discardBeyond is discard for the packets that a window of so many bytes has kept back.
func (p *pipe) discardBeyond(window int) {
	for i, packet := range p.packets {
		if window -= packet.size; window < 0 {
			p.packets = p.packets[:i]
			return
		}
	}
}

func (p *pipe) retry() {
	if !p.moving && len(p.packets) > 0 {
		p.moving = true
		p.world.after(max(p.packets[0].due-p.world.Now(), 0), p.advance)
	}
}

func (p *pipe) advance() {
	p.moving = false
	switch {
	case len(p.packets) == 0:
	case p.packets[0].due > p.world.Now():
		p.retry()
	case !p.up():
		p.world.stall(p)
	default:
		first := p.packets[0]
		p.packets = p.packets[1:]
		if first.arrive() {
			p.retry()
		} else {
			p.packets = slices.Insert(p.packets, 0, first)
		}
	}
}

func (n *network) stall(p *pipe) { n.stalled = append(n.stalled, p) }
