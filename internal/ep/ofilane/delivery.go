package ofilane

import (
	"math"

	"github.com/fabricnet/fabricnet/internal/ep"
)

// delivery knows how far messages have got, by the endpoint's numbers unless it says otherwise.
type delivery struct {
	flushed uint64 // the last that the kernel under the provider is known to have sent
	spilled uint64 // the last that the control socket has
	read    uint64 // the last that the peer is known to have read from a socket
	// wanted has the last that somebody waits for, by stage.
	wanted [ep.Arrived + 1]uint64
	late   uint64    // the last that will be overdue when the lane's lateTimer fires
	told   [5]uint64 // what the endpoint has last heard

	// onFabric is the peer's last message on the fabric. While deaf is set, those there are another endpoint's.
	onFabric uint64
	deaf     bool
}

func (d *delivery) want(upTo uint64, stage ep.Stage) { d.wanted[stage] = max(d.wanted[stage], upTo) }
func (d *delivery) noteRead(upTo uint64)             { d.read = max(d.read, upTo) }

// distrust forgets what a fabric that has failed may have dropped, and restartSpill what a socket has that is being left.
func (d *delivery) distrust()     { d.flushed = 0 }
func (d *delivery) restartSpill() { d.spilled = 0 }

// successor returns the state for the next lane, given the last message that the peer has.
func (d *delivery) successor(peerHas uint64) delivery {
	return delivery{spilled: d.spilled, read: peerHas, flushed: peerHas, wanted: d.wanted, deaf: true}
}

// resumeAt takes the peer's last message before it returns to the fabric.
func (d *delivery) resumeAt(number uint64) { d.onFabric, d.deaf = number, false }

// nextOnFabric returns the number of a message that has come there, or 0 if it is to be dropped.
func (d *delivery) nextOnFabric() uint64 {
	if d.deaf {
		return 0
	}
	d.onFabric++
	return d.onFabric
}

// moved reports whether the state differs from that of the last call.
func (d *delivery) moved(state [5]uint64) bool {
	moved := state != d.told
	d.told = state
	return moved
}

// peerHas returns the last message that will never have to be sent again.
func (l *Lane) peerHas() uint64 { return max(l.ring.acked, l.delivery.read) }

// arrived returns the last message that the peer's host is known to have.
func (l *Lane) arrived() uint64 {
	if l.traits.SendsArrive {
		return max(l.peerHas(), l.ring.done)
	}
	return l.peerHas()
}

// reached returns the last message that is known to have come to a stage.
func (l *Lane) reached(stage ep.Stage) uint64 {
	n := max(l.arrived(), l.delivery.spilled)
	switch {
	case l.sockets.unwritable(): // The peer has gone, or the endpoint is about to end.
		return ep.AllFrames
	case stage == ep.Arrived:
		return l.arrived()
	case l.course.way == bySocket && n == l.endpoint.Packed() && l.sockets.written.announced():
		return ep.AllFrames
	case stage == ep.Safe:
		return n
	case stage == ep.Sent && l.provider.HasDevices: // An adapter needs no process.
		return max(n, l.ring.posted)
	}
	return max(n, l.delivery.flushed)
}

// Has implements [ep.Lane].
func (l *Lane) Has(upTo uint64, stage ep.Stage) bool {
	if upTo > l.reached(stage) && stage < ep.Safe {
		l.checkFlushed()
	}
	return upTo <= l.reached(stage)
}

// Hurry implements [ep.Lane].
func (l *Lane) Hurry(upTo uint64, stage ep.Stage) {
	l.delivery.want(min(upTo, l.endpoint.Packed()), stage)
	l.slot.MarkDirty()
}

// awaited reports whether somebody waits for a message to get further, and sees to it that news of that will come.
func (l *Lane) awaited() (waits bool) {
	for stage, upTo := range l.delivery.wanted {
		if l.Has(upTo, ep.Stage(stage)) {
			continue
		}
		waits = true
		if !l.traits.SendsArrive && (ep.Stage(stage) >= ep.Safe || !l.provider.Spec.KernelSockets) {
			l.askAck()
		}
	}
	return waits
}

// checkFlushed asks whether the kernel under the provider has sent all messages. Nothing announces that it has.
func (l *Lane) checkFlushed() {
	waits := l.provider.Spec.KernelSockets && !l.broken && l.delivery.flushed != l.ring.posted && !l.ring.withProvider()
	if waits && !l.askFlushed() && l.course.way == byFabric {
		l.slot.Retry()
	}
}

// askFlushed reports whether that kernel is known to have sent all that was posted.
func (l *Lane) askFlushed() bool {
	if !l.provider.Spec.KernelSockets || l.ring.withProvider() || !l.raw.Flushed() {
		return false
	}
	l.delivery.flushed = l.ring.posted
	l.land(l.ring.lastFramed.end)
	l.noteMoved()
	return true
}

func (l *Lane) land(position uint64) {
	l.flight.land(position, l.shard.Now, l.pathTime(), max(l.provider.MaxInFlight, l.pathBytes()))
}

// inDoubt returns the bytes that a spill would have to make safe.
func (l *Lane) inDoubt() int {
	if l.traits.SendsArrive {
		return l.flight.bytes()
	}
	return l.ring.keptBytes
}

// doubtLimit keeps those within what the socket takes at once, so that Close never waits for the peer. Only a long path gets more.
func (l *Lane) doubtLimit() int {
	if l.sockets == nil {
		return math.MaxInt
	}
	return max(l.sockets.own.out.Capacity()/2, l.pathBytes())
}

// notePacked follows each message with frames for the fabric.
func (l *Lane) notePacked() {
	if !l.lateTimer.IsSet() {
		l.delivery.late = l.endpoint.Packed()
		l.lateTimer.Within(ackDelay)
	}
}

// chase makes a message safe that nobody waits for, since the process may be killed at any time.
func (l *Lane) chase() {
	l.watchPath()
	if oldest, ok := l.ring.after(0); ok && oldest.number <= l.delivery.late {
		l.Hurry(l.delivery.late, ep.Safe)
		if oldest.home == nil { // The pool wants its buffer back.
			l.askAck()
		}
	}
	if l.ring.lastFramed.number > max(l.delivery.late, l.ring.acked) {
		l.notePacked()
	}
}
