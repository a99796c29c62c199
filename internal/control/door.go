package control

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/netutil"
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
	claims  map[source][]*Claim
	waiting int // the claims that lack a socket
}

// Terms say how a dialer's control sockets get in. The zero value is a door that is shut.
type Terms struct {
	// Proves is set if they get in at the listener's own TCP port, and Plain if that serves plain clients too.
	Proves, Plain bool
	// Port is a further one. It is only for Holder, the provider whose own traffic has the TCP port.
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
	// further is set for the further port, where a socket proves nothing about the firewall.
	further bool
}

// sourceOf needs the lock.
func (d *Door) sourceOf(client, local netip.AddrPort) source {
	further := d.terms.Port != 0 && local.Port() == d.terms.Port
	return source{netip.AddrPortFrom(client.Addr().WithZone(""), client.Port()), local.Addr().WithZone(""), further}
}

// NewDoor returns a door that is shut.
func NewDoor(network Network, onClaims func(any bool)) *Door {
	return &Door{network: network, onClaims: onClaims, claims: make(map[source][]*Claim)}
}

// Share opens the door on a TCP port whose owner offers each client to [Door.Take] or [Door.Taker].
func (d *Door) Share(plain bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.terms.Proves, d.terms.Plain = true, plain
}

// Listen opens the door on a port of its own, and resets all other clients of that. It is the
// TCP port, or a further one if a holder is named. The door calls short while it cannot accept.
func (d *Door) Listen(network string, addr netip.AddrPort, holder string, short func()) error {
	if holder != "" {
		addr = netip.AddrPortFrom(addr.Addr(), 0)
	}
	ln, err := d.network.Listen(network, addr)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.own = ln; holder != "" {
		d.terms.Port, d.terms.Holder = netutil.AddrPort(ln.Addr()).Port(), holder
	} else {
		d.terms.Proves = true
	}
	go d.serve(ln, short)
	return nil
}

func (d *Door) serve(ln net.Listener, short func()) {
	for {
		c, err := ln.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			short()
			time.Sleep(AcceptBackOff)
		default:
			d.takeOrReset(c)
		}
	}
}

func (d *Door) takeOrReset(c net.Conn) {
	drop := func(Suspicion) { Reset(d.network.View(c)) }
	if !d.Take(c, drop) {
		drop(nil)
	}
}

// Taker is for a listener that cannot have a client back. It returns what takes that, or nil if no dialer has named it.
func (d *Door) Taker(client, local netip.AddrPort) func(net.Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.claims[d.sourceOf(client, local)]) == 0 {
		return nil
	}
	return d.takeOrReset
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

// Expect returns the claim of a dialer that has bound the given ports, which are not zero. The port
// of local is that of its terms. Cancel must follow.
func (d *Door) Expect(client netip.Addr, ports []uint16, local netip.AddrPort) *Claim {
	c := &Claim{door: d, token: d.network.Random(), sockets: make([]Socket, len(ports)), lacking: len(ports)}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, port := range ports {
		from := d.sourceOf(netip.AddrPortFrom(client, port), local)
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

// A Suspicion comes with a client that was named by a dialer, and has stayed silent. It waits as a read
// does, and reports whether the first bytes are a secret that has come too late. No program may see those.
type Suspicion func() bool

// Take reports whether the door holds a client that has just been accepted. If that turns out
// to be no control socket, giveBack is called, with nothing read or written. Its argument may be nil.
func (d *Door) Take(c net.Conn, giveBack func(Suspicion)) bool {
	client, local := netutil.AddrPort(c.RemoteAddr()), netutil.AddrPort(c.LocalAddr())
	d.mu.Lock()
	from := d.sourceOf(client, local)
	claims, hold := d.claims[from], wire.HandshakeTimeout
	delete(d.claims, from)
	if d.terms.Plain {
		hold = BriefHold
	}
	d.mu.Unlock()
	if len(claims) == 0 {
		return false
	}
	go judge(d.network.View(c), from, claims, time.Now().Add(hold), giveBack)
	return true
}

// judge tells the claims that their socket is held, and gives it to the one whose token comes on it.
func judge(s Socket, from source, claims []*Claim, until time.Time, giveBack func(Suspicion)) {
	for _, c := range claims {
		c.hold()
	}
	_ = s.SetReadDeadline(until) // The next call fails too.
	owner, nonce, err := peekSecret(s, claims)
	_ = s.SetReadDeadline(time.Time{})
	for _, c := range claims {
		if c != owner {
			c.fail()
		}
	}
	switch {
	case owner != nil:
		_, _ = s.Read(make([]byte, wire.SecretLen)) // The bytes are there.
		owner.prove(from, s, nonce)
	case err == nil || errors.Is(err, io.EOF):
		giveBack(nil)
	case errors.Is(err, os.ErrDeadlineExceeded):
		var cleared atomic.Bool
		giveBack(func() bool {
			if cleared.Load() {
				return false
			}
			owner, _, err := peekSecret(s, claims)
			cleared.Store(owner == nil && err == nil)
			return owner != nil
		})
	default: // A dialer that gives up resets its sockets.
		Reset(s)
	}
}

// peekSecret waits for a socket's first bytes, and returns the claim whose token they are, if any. A secret comes in one segment.
func peekSecret(s Socket, claims []*Claim) (owner *Claim, nonce uint64, err error) {
	b := make([]byte, wire.SecretLen)
	n, err := s.Peek(b)
	secret, whole := wire.ParseSecret(b[:n])
	if i := slices.IndexFunc(claims, func(c *Claim) bool { return c.token == secret.Token }); whole && i >= 0 {
		return claims[i], secret.Nonce, nil
	}
	return nil, 0, err
}
