package ofilane

import (
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// compose builds the next message for the fabric, and reports false if none is due or can be sent.
func (l *Lane) compose() bool {
	if l.ring.sends.Len() >= l.provider.Spec.Depth { // A completion is on its way.
		return false
	}
	// Counting visits the links that wait, and while the fabric is stuck those may be thousands.
	var m message
	backlog := 0
	if l.course.way == byFabric && l.endpoint.HasFrames() {
		mayPack := l.mayPack()
		if mayPack || l.controlDue() {
			backlog = l.endpoint.Backlog(wire.Headroom + wire.MaxReceive)
		}
		if mayPack && backlog > 0 {
			m = l.pack(backlog)
		}
	}
	if m.Buf == nil && l.controlDue() {
		m = message{buffer: l.buffers.get(ring.MinBuf, &l.buffers.sends, 0), len: wire.HeaderLen}
	}
	if m.Buf == nil {
		return false
	}
	seq := l.outbound.Take()
	m.seq = l.outbound.Sent()
	if m.framed {
		m.end = l.flight.add(m.len, l.shard.Now)
		l.notePacked()
	}
	l.ring.add(m)
	l.putHeader(m, seq, backlog)
	return true
}

// mayPack reports whether the fabric can take a message with frames now.
func (l *Lane) mayPack() bool {
	if !l.outbound.Allows(false) {
		// A drain leaves no credit either, and to report that would undo it.
		l.owes.ranDry = l.owes.ranDry || !l.outbound.WithinDrain()
		return false
	}
	if l.flight.full() {
		l.checkFlushed()
	}
	onlyAckLands := !l.traits.SendsArrive && !l.ring.withProvider()
	if l.ring.kept.Len() >= l.provider.Spec.Depth || l.inDoubt() >= l.doubtLimit() || l.flight.full() && onlyAckLands {
		l.askAck()
		return false
	}
	return !l.flight.full()
}

// pack fills a message with frames. It has no buffer if there is none to be had.
func (l *Lane) pack(backlog int) (m message) {
	e, limit := l.endpoint, l.messageLimit(l.outbound.NextSize())
	if backlog > ep.MinParcel && e.ParcelIsNext(limit) {
		buf, start, end := e.PackParcel()
		return message{buffer: l.buffers.adopt(buf), start: start, len: end - start, framed: true, number: e.Packed()}
	}
	// One buffer is left for the message that asks the peer to free the others.
	size := ring.Fit(min(wire.HeaderLen+backlog, limit) - ring.Headroom)
	if m.buffer = l.buffers.get(size, &l.buffers.sends, 1); m.Buf == nil {
		l.askAck()
		return m
	}
	m.len = wire.HeaderLen + e.Pack(m.Bytes[wire.HeaderLen:min(limit, len(m.Bytes))], limit)
	m.framed, m.number = true, e.Packed()
	return m
}

// messageLimit returns the most that a message for a receive of the given size may hold.
func (l *Lane) messageLimit(size int) int {
	return min(min(size, l.flight.limit)+wire.Headroom, l.provider.MaxMessage)
}

// BorrowParcel implements [ep.Lane].
func (l *Lane) BorrowParcel(size int) ep.Parcel {
	l.owes.want = size
	most := l.messageLimit(l.outbound.LastSize()) - wire.Headroom
	if most < ep.MinParcel || l.course.way != byFabric {
		return ep.Parcel{}
	}
	size = ring.Fit(min(size, most))
	buf := l.shard.Pool().Borrow(size, size)
	if buf == nil {
		return ep.Parcel{}
	}
	return ep.Parcel{Buf: buf, Start: ring.Headroom, End: ring.Headroom + min(size, most)}
}

// askAck has the peer asked to acknowledge the messages with frames, unless it has been.
func (l *Lane) askAck() {
	l.owes.askAck = l.owes.askAck || l.ring.lastFramed.seq > max(l.ackAsked, l.outbound.Acked())
}

// controlDue reports whether a message with no frames should go out now.
func (l *Lane) controlDue() bool {
	posted := l.receives.Len()
	wanted := l.owes.ack || l.owes.askAck || l.owes.askDrain || l.outbound.Draining() || l.inbound.PeerLow(posted, l.sizer.depth)
	return wanted && l.outbound.Allows(posted > l.inbound.Known())
}

// putHeader writes a message's header, which settles all that this end owes its peer.
func (l *Lane) putHeader(m message, seq uint16, backlog int) {
	h := wire.Header{
		Want: ring.Fit(max(wire.HeaderLen+backlog-wire.Headroom, l.owes.want)), Size: wire.MaxReceive,
		Seq: seq, Received: uint16(l.inbound.Received()), Marks: l.sockets.marksRead(),
	}
	for i := l.inbound.Known(); i < l.receives.Len(); i++ {
		h.Size = min(h.Size, l.receives.At(i).Size())
	}
	h.Limit = l.inbound.Advertise(l.receives.Len())
	if l.owes.askAck || m.framed && (l.roundTrip.Due(l.shard.PolledAt()) || l.wantsTimelyAck()) {
		h.Flags, l.ackAsked = wire.FlagAck, m.seq
		l.roundTrip.Start(m.seq, l.shard.Now())
	}
	if l.owes.askDrain {
		h.Flags |= wire.FlagDrain
	}
	// Writes that come one at a time are never seen waiting by the message that takes the last credit.
	if l.owes.ranDry || backlog > 0 && l.endpoint.HasFrames() && !l.outbound.Allows(false) {
		h.Flags |= wire.FlagStarved
	}
	h.Put(m.bytes())
	l.owes = owed{}
}

// wantsTimelyAck reports whether the message that has just been packed should ask for an answer, since the lane would soon wait for one.
func (l *Lane) wantsTimelyAck() bool {
	if !l.provider.HasDevices && !l.provider.Spec.KernelSockets { // Nothing else tells Write that it may return.
		return true
	}
	return l.ackAsked <= l.outbound.Acked() && l.inDoubt() >= l.doubtLimit()/2
}
