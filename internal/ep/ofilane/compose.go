package ofilane

import (
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// compose builds the next message. It has no buffer if none is due or can be sent.
func (l *Lane) compose() operation {
	hasCredit := l.outbound.Allows(false)
	// A drain leaves no credit either, and to report that would undo it.
	if !hasCredit && l.endpoint.HasFrames() && !l.outbound.WithinDrain() {
		l.ranDry = true
	}
	overdraft := !hasCredit && l.inbound.Overdraft && l.endpoint.HasHurried() && l.outbound.Overdraw()
	// Counting visits the links that wait, and without credit those may be thousands.
	backlog := 0
	switch {
	case overdraft:
		backlog = l.endpoint.Backlog(wire.MinReceive)
	case l.endpoint.HasFrames() && (hasCredit || l.controlDue()):
		backlog = l.endpoint.Backlog(wire.Headroom + wire.MaxReceive)
	}
	withFrames := hasCredit && backlog > 0
	due := withFrames || overdraft || l.controlDue()
	if !due || !l.maySend() {
		return operation{}
	}

	limit := l.messageLimit(l.outbound.NextSize())
	var m operation
	inPlace := withFrames && backlog > ep.MinParcel && l.endpoint.ParcelIsNext(limit)
	if !inPlace {
		size := wire.HeaderLen
		if withFrames || overdraft {
			size = min(size+backlog, limit)
		}
		m = l.sendBuffer(size)
		if m.buf == nil {
			return m
		}
	}
	seq := l.outbound.Take()
	number := l.outbound.Sent()
	m.len = wire.HeaderLen
	switch {
	case inPlace:
		buf, start, end := l.endpoint.PackParcel(number)
		m = l.borrowed(buf)
		m.start, m.len = start, end-start
	case withFrames:
		m.len += l.endpoint.Pack(number, m.body(limit), limit)
	case overdraft:
		m.len += l.endpoint.PackHurried(number, m.body(limit))
	}
	m.upTo = number
	if l.endpoint.LastPayload() == number {
		l.notePayload()
	}
	const maxProviderHeader = 32
	l.wireBytes += uint64(m.len) + maxProviderHeader
	if withFrames || overdraft {
		l.lastFramed, l.framedBytes = l.outbound.Sent(), l.wireBytes
	}
	l.putHeader(m.message(), seq, backlog)
	return m
}

// messageLimit returns the most that a message for a receive of the given size may hold.
func (l *Lane) messageLimit(size int) int { return min(size+wire.Headroom, l.provider.MaxMessage) }

// controlDue reports whether a message with no frames should go out now.
func (l *Lane) controlDue() bool {
	posted := l.receives.Len()
	wanted := l.ackDue || l.askAck || l.askDrain || l.outbound.Draining() || l.inbound.PeerLow(posted, l.depth)
	return wanted && l.outbound.Allows(posted > l.inbound.Known())
}

// putHeader writes a message's header, which settles all that this end owes its peer.
func (l *Lane) putHeader(message []byte, seq uint16, backlog int) {
	h := wire.Header{
		Want: ring.Fit(wire.HeaderLen + backlog - wire.Headroom), Size: wire.MaxReceive,
		Seq: seq, Received: uint16(l.inbound.Received()),
	}
	for i := l.inbound.Known(); i < l.receives.Len(); i++ {
		h.Size = min(h.Size, l.receives.At(i).buf.Size())
	}
	h.Limit = l.inbound.Advertise(l.receives.Len())
	if l.askAck {
		h.Flags, l.ackAsked = wire.FlagAck, l.outbound.Sent()
		l.endpoint.NoteAsked(l.ackAsked)
	}
	if l.askDrain {
		h.Flags |= wire.FlagDrain
	}
	// Writes that come one at a time are never seen waiting by the message that takes the last credit.
	if l.ranDry || l.endpoint.HasFrames() && !l.outbound.Allows(false) {
		h.Flags |= wire.FlagStarved
	}
	h.Put(message)
	l.ackDue, l.askAck, l.askDrain, l.ranDry = false, false, false, false
}
