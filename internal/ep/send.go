package ep

import (
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
)

const (
	// maxInFlight bounds the send buffers that a channel has posted. It also
	// bounds the copying that one channel does before others get a turn.
	// A socket has buffers of its own, and does best with ours in cache.
	maxInFlight       = 512 << 10
	maxSocketInFlight = 256 << 10

	// Providers on sockets queue injected messages without limit. One send that
	// must complete after each injectRun lets the ring push back on those too.
	injectRun = 256
)

// sender is a channel's send ring and its credit. Counts are from the start.
type sender struct {
	ready   ring.Ring[*Link]  // links with a frame pending, served in turn
	hangUps ring.Ring[uint32] // links whose end the peer has to be told of

	sent, acked uint64         // messages composed, and those that the peer has
	credit      ring.Ring[int] // the size of each receive that the peer has for us
	drainTo     uint64         // the peer wants sent to reach this
	askAck      bool           // the next message asks for an answer
	ackAsked    uint64         // the number of the last one that did, plus one
	askers      ring.Ring[asker]

	unsent     slot            // composed, and refused by the provider so far
	sends      ring.Ring[slot] // posted, oldest first; one without a buffer is an RDMA probe
	spareSends []*ring.Buf
	retired    uint64 // sends that have left the ring
	inFlight   int    // bytes of buffer in sends
	injected   int    // messages since the last of sends

	// lastFramed is what sent was after the last message with frames. framedBytes
	// bounds what a socket had been given by then, and wireBytes by now.
	lastFramed, framedBytes, wireBytes uint64

	rdmaProbeDue, rdmaProbeOut bool
	refused                    bool // it is in shard.refused
}

// An asker is a link that waits for acked to reach upTo.
type asker struct {
	link *Link
	upTo uint64
}

func (c *channel) grant(n, size int) {
	for range n {
		c.credit.Push(min(size, c.shard.provider.maxMessage))
	}
}

// applyCredit takes what a header says about this end's messages.
func (c *channel) applyCredit(h header) error {
	acked := uint64(h.received - uint16(c.acked))
	if c.acked+acked > c.sent {
		return Violation("it acknowledged messages that were never sent")
	}
	granted := int(h.limit - uint16(c.sent) - uint16(c.credit.Len()))
	if c.credit.Len()+granted > maxCredit {
		return Violation("it took back credit, or offered more than %d receives", maxCredit)
	}
	c.grant(granted, h.slot)
	if h.flags&flagDrain != 0 {
		c.drainTo = c.sent + uint64(c.credit.Len())
	}
	for c.acked += acked; c.askers.Len() > 0 && c.askers.At(0).upTo <= c.acked; {
		if l := c.askers.Pop().link; !l.closed {
			l.Stream.Acked()
		}
	}
	return nil
}

// flush reposts receives, and sends what credit and buffers allow.
func (c *channel) flush() {
	if c.state != open {
		return
	}
	// Reposting a single receive can wait until the reply to it has gone.
	if c.receives.Len() < c.depth-1 {
		c.replenish()
	}
	sent := c.sent
	for c.state == open && (c.unsent.buf != nil || c.compose()) && c.post() {
	}
	if c.sent > sent && c.state == open {
		c.replenish()
	}
	if c.rdmaProbeDue && !c.rdmaProbeOut && c.state == open {
		c.postRDMAProbe()
	}
	c.setNeedy(c.ready.Len() > 0 || c.hangUps.Len() > 0 || c.askers.Len() > 0 || c.sends.Len() > 0 || c.refused || c.opened != nil)
}

// backlog returns about how many bytes of frames are pending, up to limit.
func (c *channel) backlog(limit int) int {
	for c.ready.Len() > 0 {
		if l := *c.ready.At(0); !l.closed && l.Stream.Pending() > 0 {
			break
		}
		c.ready.Pop().queued = false
	}
	total := prefixLen * c.hangUps.Len()
	for i := 0; i < c.ready.Len() && total < limit; i++ {
		if l := *c.ready.At(i); !l.closed {
			total += prefixLen + l.Stream.Pending()
		}
	}
	return total
}

// compose builds the next message in c.unsent, if one is due and can be sent.
//
// The last credit goes only to a message that returns credit. So an end that
// has none left has given its peer the means to send more, and neither full
// windows nor crossing messages can lock both.
func (c *channel) compose() bool {
	backlog := c.backlog(c.shard.provider.maxMessage)
	credit := c.credit.Len()
	frames := backlog > 0 && credit > 1
	control := c.ackDue || c.askAck || c.askDrain || c.sent < c.drainTo || c.peerLow()
	if !frames && (!control || credit == 0 || credit == 1 && c.posted() == c.advertised) {
		return false
	}

	size := headerLen
	if frames {
		size = min(headerLen+backlog, *c.credit.At(0))
	}
	m := c.sendBuffer(size)
	if m.buf == nil {
		return false
	}
	room := m.buf.Bytes[:min(c.credit.Pop(), len(m.buf.Bytes))]
	c.sent++
	m.len = headerLen
	const providerHeader = 32 // at most
	if c.wireBytes += headerLen + providerHeader; frames {
		m.len += c.pack(room[headerLen:])
		c.wireBytes += uint64(m.len)
		c.lastFramed, c.framedBytes = c.sent, c.wireBytes
	}

	h := header{want: ring.Fit(headerLen + backlog), seq: uint16(c.sent - 1), received: uint16(c.received), limit: uint16(c.posted())}
	h.slot = ring.MaxBuf
	for i := int(c.advertised - c.received); i < c.receives.Len(); i++ {
		h.slot = min(h.slot, len(c.receives.At(i).buf.Bytes))
	}
	if c.askAck {
		h.flags, c.ackAsked = flagAck, c.sent
	}
	if c.askDrain {
		h.flags |= flagDrain
	}
	if c.ready.Len() > 0 && c.credit.Len() <= 1 {
		h.flags |= flagStarved
	}
	h.put(room)
	c.advertised, c.ackDue, c.askAck, c.askDrain = c.posted(), false, false, false
	c.unsent = m
	return true
}

// pack fills body with frames, one from each ready link in turn.
func (c *channel) pack(body []byte) (n int) {
	for c.hangUps.Len() > 0 && len(body)-n >= prefixLen {
		putPrefix(body[n:], c.hangUps.Pop(), 0)
		n += prefixLen
	}
	for range c.ready.Len() {
		if len(body)-n < prefixLen+MinFrame {
			break
		}
		l := c.ready.Pop()
		if l.queued = false; l.closed || l.Stream.Pending() == 0 {
			continue
		}
		length, ack := l.Stream.Fill(body[n+prefixLen:])
		putPrefix(body[n:], l.id, length)
		n += prefixLen + length
		l.last = c.sent
		l.sent++
		if ack {
			c.askAck = true
			c.askers.Push(asker{l, c.sent})
		}
		if !l.queued && l.Stream.Pending() > 0 {
			l.queued = true
			c.ready.Push(l)
		}
	}
	return n
}

// sendBuffer finds a buffer for a message of up to size bytes. If there is
// none, a completion is on its way.
func (c *channel) sendBuffer(size int) slot {
	limit := maxInFlight
	if c.shard.provider.spec.KernelSockets {
		limit = maxSocketInFlight
	}
	if c.sends.Len() == c.shard.depth || c.inFlight >= limit {
		return slot{}
	}
	if size > ring.MinBuf {
		if buf := c.borrow(ring.Fit(size), 2*ring.MinBuf); buf != nil {
			return slot{buf: buf}
		}
	}
	if m := takeOwn(&c.spareSends); m.buf != nil {
		return m
	}
	return slot{buf: c.borrow(ring.MinBuf, ring.MinBuf)}
}

// post hands c.unsent to the provider, and reports whether it took it.
func (c *channel) post() bool {
	s, m := c.shard, c.unsent
	message := m.buf.Bytes[:m.len]
	s.counters.Calls++
	if m.len <= s.traits.Inject && (c.injected < injectRun || s.provider.local) {
		if c.postFailed(c.ep.Inject(message)) {
			return false
		}
		c.injected++
		c.putBack(m, &c.spareSends)
	} else {
		if c.postFailed(c.ep.Send(ofi.Post{Op: c.nextSendOp(), Buf: message, Desc: m.buf.Desc})) {
			return false
		}
		c.sends.Push(m)
		c.inFlight, c.injected = c.inFlight+len(m.buf.Bytes), 0
	}
	c.unsent = slot{}
	s.counters.MessagesSent++
	// The send may have completed, or need room in its socket: only a poll tells.
	s.unsettled = s.unsettled || s.provider.spec.KernelSockets || s.provider.byAddress
	return true
}

func (c *channel) nextSendOp() int { return c.sendOp(c.retired + uint64(c.sends.Len())) }

// postRDMAProbe needs no credit, since it uses none of the peer's receives.
func (c *channel) postRDMAProbe() {
	if c.sends.Len() == c.shard.depth || c.unsent.buf != nil || c.receives.Len() == 0 {
		return
	}
	// It moves no bytes, so any registered buffer will do.
	buf := c.receives.At(0).buf
	if c.postFailed(c.ep.Probe(ofi.Post{Op: c.nextSendOp(), Buf: buf.Bytes, Desc: buf.Desc})) {
		return
	}
	c.sends.Push(slot{})
	c.rdmaProbeDue, c.rdmaProbeOut = false, true
}

// postFailed deals with a posting call's error, and reports whether there was one.
func (c *channel) postFailed(err error) bool {
	switch {
	case err == nil:
		return false
	case err != ofi.ErrAgain: //nolint:errorlint // It is never wrapped.
		c.end(brokenBy(err))
	case !c.refused:
		c.refused = true
		c.shard.refused = append(c.shard.refused, c)
	}
	return true
}

// onSend takes the completion of the i'th send in the ring.
func (c *channel) onSend(i int, e ofi.Completion) {
	if e.Code != 0 {
		c.end(brokenBy(&ofi.Error{Call: "fi_send", Code: e.Code}))
		return
	}
	c.sends.At(i).done = true
	for c.sends.Len() > 0 && c.sends.At(0).done {
		m := c.sends.Pop()
		c.retired++
		if m.buf == nil {
			c.heard, c.rdmaProbeOut = c.shard.polledAt, false
			continue
		}
		c.inFlight -= len(m.buf.Bytes)
		c.putBack(m, &c.spareSends)
	}
	c.touch()
}
