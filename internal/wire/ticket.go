package wire

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
)

// A Ticket is a secret that the two ends of an endpoint share. With it, a later handshake on any
// addresses shows that it joins the same two processes. The zero value is none.
type Ticket struct {
	ID  uint32
	Key [16]byte
}

// Proofs returns what each end has to say in a handshake. They are worth nothing on another route, from other
// control sockets or for another token, so a stranger who answers at one of the listener's addresses gains nothing.
func (t Ticket) Proofs(route Route, sockets [2]uint16, token uint64) (dialer, listener uint64) {
	b := route.Append(binary.LittleEndian.AppendUint64(nil, token))
	mac := hmac.New(sha256.New, t.Key[:])
	mac.Write(binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(b, sockets[0]), sockets[1]))
	sum := mac.Sum(nil)
	return binary.LittleEndian.Uint64(sum), binary.LittleEndian.Uint64(sum[8:])
}

// MaxSpares keeps a pass within the least receive.
const MaxSpares = 32

// A Pass is what a listener gives an endpoint that has got in.
type Pass struct {
	Ticket Ticket
	// Spares are the listener's other addresses on the fabric.
	Spares []netip.Addr
}

const ticketLen, addrLen = 20, 16

// Body encodes p for a step.
func (p Pass) Body() string {
	b := append(binary.LittleEndian.AppendUint32(nil, p.Ticket.ID), p.Ticket.Key[:]...)
	for _, ip := range p.Spares[:min(len(p.Spares), MaxSpares)] {
		raw := ip.As16()
		b = append(b, raw[:]...)
	}
	return string(b)
}

// ParsePass returns the zero value if a step has none. It leaves out the addresses that no listener on a fabric has.
func ParsePass(body string) (p Pass) {
	if len(body) < ticketLen {
		return p
	}
	b := []byte(body)
	p.Ticket = Ticket{binary.LittleEndian.Uint32(b), [16]byte(b[4:])}
	for b = b[ticketLen:]; len(b) >= addrLen && len(p.Spares) < MaxSpares; b = b[addrLen:] {
		if ip := netip.AddrFrom16([addrLen]byte(b)).Unmap(); ip.IsGlobalUnicast() {
			p.Spares = append(p.Spares, ip)
		}
	}
	return p
}
