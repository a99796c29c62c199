package ep

import (
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// minLoan is the least frame that is cheaper to lend to a stream than to copy.
const minLoan = 3 << 10

// receiver is a channel's receive ring. Counts are of messages, from the start.
type receiver struct {
	receives      ring.Ring[slot] // posted, oldest first
	spareReceives []*ring.Buf
	received      uint64
	advertised    uint64 // the receives that the peer has been told of
	ackDue        bool   // the peer wants to hear of received now
	deaf          bool   // no further message can be trusted
}

func (c *channel) posted() uint64 { return c.received + uint64(c.receives.Len()) }

// peerLow reports whether the peer is close to running out of receives that
// it knows of. A message that only returns credit takes several to provoke
// the next, so two idle ends fall silent.
func (c *channel) peerLow() bool {
	return c.posted() > c.advertised && c.advertised-c.received <= uint64(min(c.depth, c.receives.Len())/3)
}

// replenish posts receives up to the ring's depth, in one call.
func (c *channel) replenish() {
	s := c.shard
	posts := s.posts[:0]
	for c.receives.Len() < c.depth {
		next := slot{buf: c.borrow(c.size, 2*ring.MinBuf)}
		if next.buf == nil {
			next = takeOwn(&c.spareReceives)
		}
		if next.buf == nil {
			if next.buf = c.borrow(ring.MinBuf, ring.MinBuf); next.buf == nil {
				break // All of its own are posted, which is enough.
			}
		}
		posts = append(posts, ofi.Post{Op: c.receiveOp(c.posted()), Buf: next.buf.Bytes, Desc: next.buf.Desc})
		c.receives.Push(next)
	}
	if s.posts = posts; len(posts) == 0 {
		return
	}
	s.counters.Calls++
	n, err := c.ep.Recv(posts)
	for range len(posts) - n {
		c.putBack(c.receives.PopBack(), &c.spareReceives)
	}
	c.postFailed(err)
}

func (c *channel) onReceive(s *slot, e ofi.Completion) {
	if s.done {
		return
	}
	s.done, s.len, s.code = true, int(e.Len), e.Code
	if c.state == connecting {
		c.shard.eventsDue = true // The event queue says how the handshake ended.
		return
	}
	c.deliver()
}

// deliver hands on the completed messages at the front of the ring. Receives
// are matched in order, but on RDM they may complete in any.
func (c *channel) deliver() {
	for !c.deaf && c.receives.Len() > 0 && c.receives.At(0).done {
		s := c.receives.Pop()
		kept, err := c.parse(s)
		c.received++
		if kept {
			c.ringBytes -= len(s.buf.Bytes)
		} else {
			c.putBack(s, &c.spareReceives)
		}
		if err != nil {
			c.deaf = true
			c.end(err)
		}
		c.touch()
	}
}

// parse checks one message and gives its frames to their streams.
func (c *channel) parse(s slot) (kept bool, err error) {
	switch {
	case s.code != 0:
		return false, brokenBy(&ofi.Error{Call: "fi_recv", Code: s.code})
	case s.len > len(s.buf.Bytes):
		return false, brokenBy(&ofi.Error{Call: "fi_recv", Code: ofi.Truncated})
	case c.received >= c.advertised:
		return false, Violation("it sent a message without credit")
	}
	message := s.buf.Bytes[:s.len]
	h, err := parseHeader(message)
	if err != nil {
		return false, err
	}
	if h.seq != uint16(c.received) {
		return false, Violation("message %d came where %d was due", h.seq, uint16(c.received))
	}
	if err := c.applyCredit(h); err != nil {
		return false, err
	}
	c.shard.counters.MessagesReceived++
	c.heard = c.shard.polledAt
	c.ackDue = c.ackDue || h.flags&flagAck != 0
	c.noteDemand(h)
	if c.opened != nil { // On RDM, the first message ends the handshake.
		c.report(nil)
	}

	for body := message[headerLen:]; len(body) > 0; {
		id, frame, rest, err := nextFrame(body)
		if err != nil {
			return false, err
		}
		var loan *ring.Buf
		if body = rest; len(rest) == 0 && !s.own && len(frame) >= max(minLoan, len(s.buf.Bytes)/4) {
			loan = s.buf
		}
		if kept, err = c.deliverFrame(id, frame, loan); err != nil {
			return false, err
		}
	}
	return kept, nil
}

func (c *channel) deliverFrame(id uint32, frame []byte, loan *ring.Buf) (kept bool, err error) {
	l := c.links[id]
	switch {
	case l == nil && id != 0 && !c.shared:
		return false, Violation("it sent a frame for link %d, which does not exist", id)
	case l == nil: // Closed here, and the peer has yet to hear.
	case len(frame) == 0 && c.shared:
		l.end(syscall.ECONNRESET)
	default:
		l.received++
		c.shard.noteDelivery(l)
		if kept, err = l.Stream.Deliver(frame, loan); err != nil && c.shared {
			l.reset(err) // The channel's other links are sound.
			return false, nil
		}
	}
	return kept, err
}
