package wire

import "github.com/fabricnet/fabricnet/internal/ring"

// maxCredit bounds the receives that a peer may offer at once.
const maxCredit = 4096

// SendCredit counts an end's messages against the receives that its peer has
// posted for them. The zero value has no credit.
type SendCredit struct {
	sent, acked uint64
	sizes       ring.Ring[int] // of the receives that are granted and not yet used
	lastSize    int
	drainTo     uint64
}

// Sent returns the number of messages that have taken credit.
func (c *SendCredit) Sent() uint64 { return c.sent }

// Acked returns the number of messages that the peer has.
func (c *SendCredit) Acked() uint64 { return c.acked }

// Left returns the number of messages that may be sent now.
func (c *SendCredit) Left() int { return c.sizes.Len() }

// NextSize returns the most that the next message may hold. There must be credit for it.
func (c *SendCredit) NextSize() int { return *c.sizes.At(0) }

// LastSize returns the size of the receives that were granted last.
func (c *SendCredit) LastSize() int { return c.lastSize }

// Draining reports whether the peer wants more of its receives used up.
func (c *SendCredit) Draining() bool { return c.sent < c.drainTo }

// WithinDrain reports whether the last message took a receive that the peer wanted used up.
func (c *SendCredit) WithinDrain() bool { return c.sent <= c.drainTo }

// Allows reports whether a message may be sent.
//
// The last credit goes only to a message that returns credit. So an end that
// has none left has given its peer the means to send more, and neither full
// windows nor crossing messages can lock both.
func (c *SendCredit) Allows(returnsCredit bool) bool {
	return c.Left() > 1 || returnsCredit && c.Left() == 1
}

// Take spends one credit, and returns the message's sequence number.
func (c *SendCredit) Take() (seq uint16) {
	c.sizes.Pop()
	c.sent++
	return uint16(c.sent - 1)
}

// Grant adds n receives of the given size.
func (c *SendCredit) Grant(n, size int) {
	for range n {
		c.sizes.Push(size)
		c.lastSize = size
	}
}

// Apply takes what the peer's header says about this end's messages.
func (c *SendCredit) Apply(h Header) error {
	acked := c.acked + uint64(h.Received-uint16(c.acked))
	if acked > c.sent {
		return Violation("it acknowledged messages that were never sent")
	}
	granted := int(h.Limit - uint16(c.sent) - uint16(c.Left()))
	if int(c.sent-acked)+c.Left()+granted > maxCredit { // Those that it has not acknowledged are still posted.
		return Violation("it took back credit, or offered more than %d receives", maxCredit)
	}
	c.acked = acked
	c.Grant(granted, h.Size)
	if h.Flags&FlagDrain != 0 {
		c.drainTo = c.sent + uint64(c.Left())
	}
	return nil
}

// ReceiveCredit counts the peer's messages against the receives that it has
// been told of. Where a method takes posted, that is the receives posted now.
type ReceiveCredit struct{ received, advertised uint64 }

// Received returns the number of receives that have been used.
func (c *ReceiveCredit) Received() uint64 { return c.received }

// Known returns how many of the posted receives the peer has been told of.
func (c *ReceiveCredit) Known() int { return int(c.advertised - c.received) }

// Advertise notes that the peer is being told of all receives, and returns the
// limit to tell it.
func (c *ReceiveCredit) Advertise(posted int) (limit uint16) {
	c.advertised = c.received + uint64(posted)
	return uint16(c.advertised)
}

// PeerLow reports whether the peer is close to running out of receives that it
// knows of, in a ring that is meant to hold depth. A message that only returns
// credit takes several to provoke the next, so two idle ends fall silent.
func (c *ReceiveCredit) PeerLow(posted, depth int) bool {
	return posted > c.Known() && c.Known() <= min(depth, posted)/3
}

// Accept checks and counts the next message, and returns its header.
func (c *ReceiveCredit) Accept(message []byte) (Header, error) {
	if c.Known() == 0 {
		return Header{}, Violation("it sent a message without credit")
	}
	h, err := ParseHeader(message)
	if err != nil {
		return Header{}, err
	}
	if h.Seq != uint16(c.received) {
		return Header{}, Violation("message %d came where %d was due", h.Seq, uint16(c.received))
	}
	c.received++
	return h, nil
}
