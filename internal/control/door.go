package control

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/ofi/fd"
	"github.com/fabricnet/fabricnet/internal/wire"
)

const (
	// BriefHold is how long a port that serves plain clients waits for a secret. A process that
	// names another's port can delay a server that speaks first by that much.
	BriefHold = 2 * time.Second

	// AcceptBackOff is the pause of a listener that is out of descriptors. Nothing says when one is free again.
	AcceptBackOff = 20 * time.Millisecond
)

// A Door picks the control sockets out of a listener's TCP clients. It holds only those that come
// from an address which a dialer has named over the fabric, and never reads or writes
// what is not a control socket. Any goroutine may call its methods.
type Door struct {
	network Network
	// onClaims is told whether any socket is expected, which must then not wait behind plain clients.
	onClaims func(any bool)

	mu      sync.Mutex
	terms   Terms
	own     net.Listener // It is nil unless the door has a port of its own.
	keeper  string       // a provider that may have the TCP port, and lets no control socket in there
	claims  map[source][]*Claim
	waiting int // the claims that lack a socket
}

// Terms say how a dialer's control sockets get in. The zero value is a door that is shut.
type Terms struct {
	// Proves is set if they get in at the listener's own TCP port, and Plain if that serves plain clients too.
	Proves, Plain bool
	// Holder is the provider whose own traffic has the TCP port. That has passed the firewall, so its dialers
	// may do without control sockets. They connect those to Port, which is the TCP port if Proves is set.
	Port   uint16
	Holder string
}

// For returns the terms for one provider's dialers, which have at most one way in.
func (t Terms) For(provider string) Terms {
	if t.Port != 0 && provider == t.Holder {
		return Terms{Port: t.Port}
	}
	return Terms{Proves: t.Proves, Plain: t.Plain}
}

// Flags returns what a listener's greeting says of the terms.
func (t Terms) Flags() (flags uint8) {
	if t.Proves {
		flags |= wire.FlagProof
	}
	if t.Plain {
		flags |= wire.FlagPlain
	}
	return flags
}

// A source is the addresses of one socket.
type source struct {
	client netip.AddrPort
	local  netip.Addr
}

func sourceOf(client netip.AddrPort, local netip.Addr) source {
	return source{netip.AddrPortFrom(client.Addr().WithZone(""), client.Port()), local.WithZone("")}
}

// NewDoor returns a door that is shut.
func NewDoor(network Network, onClaims func(any bool)) *Door {
	return &Door{network: network, onClaims: onClaims, claims: make(map[source][]*Claim)}
}

// Share opens the door on a TCP port whose owner offers each client to [Door.Take].
func (d *Door) Share(plain bool) { d.setTerms(Terms{Proves: true, Plain: plain}) }

// ShareWith opens the door on the TCP port of a provider that offers each client to [Door.Hold].
func (d *Door) ShareWith(holder string, port uint16) {
	d.setTerms(Terms{Proves: true, Holder: holder, Port: port})
}

func (d *Door) setTerms(t Terms) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.terms = t
}

// Cede notes a provider that may have taken the TCP port, and offers none of its clients.
func (d *Door) Cede(keeper string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keeper = keeper
}

// Listen gives a door that is still shut a port of its own, and resets all other clients of that. It is
// the TCP port, or a further one if that has been ceded. The door calls short while it cannot accept.
func (d *Door) Listen(network string, addr netip.AddrPort, short func()) error {
	d.mu.Lock()
	terms, keeper := d.terms, d.keeper
	d.mu.Unlock()
	if terms != (Terms{}) {
		return nil
	}
	ln, err := d.network.Listen(network, addr)
	if terms.Proves = keeper == "" || !errors.Is(err, syscall.EADDRINUSE); !terms.Proves {
		ln, err = d.network.Listen(network, netip.AddrPortFrom(addr.Addr(), 0))
	}
	if err != nil {
		return err
	}
	if !terms.Proves {
		terms.Holder, terms.Port = keeper, netutil.AddrPort(ln.Addr()).Port()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.own, d.terms = ln, terms
	go d.serve(ln, short)
	return nil
}

func (d *Door) serve(ln net.Listener, short func()) {
	for {
		c, err := ln.Accept()
		drop := func(Suspicion) { Reset(d.network.View(c)) }
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			short()
			time.Sleep(AcceptBackOff)
		case !d.Take(c, drop):
			drop(nil)
		}
	}
}

// Close frees the door's own port, if it has one.
func (d *Door) Close() error {
	d.mu.Lock()
	own := d.own
	d.mu.Unlock()
	if own == nil {
		return nil
	}
	return netutil.Cause(own.Close())
}

// Terms returns the door's.
func (d *Door) Terms() Terms {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.terms
}

// Expect returns the claim of a dialer that has bound the given ports, which are not zero. Cancel must follow.
func (d *Door) Expect(client netip.Addr, ports []uint16, local netip.Addr) *Claim {
	c := &Claim{door: d, token: d.network.Random(), sockets: make([]Socket, len(ports)), lacking: len(ports)}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, port := range ports {
		from := sourceOf(netip.AddrPortFrom(client, port), local)
		c.sources = append(c.sources, from)
		d.claims[from] = append(d.claims[from], c) // Anybody may name any port, so no claim shuts out another.
	}
	d.addWaiting(1)
	return c
}

// addWaiting needs the lock.
func (d *Door) addWaiting(n int) {
	d.waiting += n
	d.onClaims(d.waiting > 0)
}

// forget stops expecting c's sockets.
func (d *Door) forget(c *Claim) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, from := range c.sources {
		if d.claims[from] = slices.DeleteFunc(d.claims[from], func(other *Claim) bool { return other == c }); len(d.claims[from]) == 0 {
			delete(d.claims, from)
		}
	}
}

// Take reports whether the door holds a client that has just been accepted. If that turns out
// to be no control socket, giveBack is called, with nothing read or written. Its argument may be nil.
func (d *Door) Take(c net.Conn, giveBack func(Suspicion)) bool {
	s, named := d.suspect(netutil.AddrPort(c.RemoteAddr()), netutil.AddrPort(c.LocalAddr()))
	if named {
		go func() {
			s.announce()
			s.judge(d.network.View(c), giveBack)
		}()
	}
	return named
}

// Hold is Take for a listener that cannot have a client back. It returns nil if no dialer has named that.
func (d *Door) Hold(client, local netip.AddrPort) fd.Hold {
	s, named := d.suspect(client, local)
	if !named {
		return nil
	}
	h := hold{s, make(chan net.Conn, 1)}
	go h.run(d.network)
	return h
}

// suspect takes the claims that have named a client, and reports whether there are any.
func (d *Door) suspect(client, local netip.AddrPort) (s suspect, named bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	from, patience := sourceOf(client, local.Addr()), wire.HandshakeTimeout
	claims := d.claims[from]
	delete(d.claims, from)
	if d.terms.Plain {
		patience = BriefHold
	}
	return suspect{from, claims, patience}, len(claims) > 0
}
