package ofilane

import (
	"errors"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These methods give up a lane's fabric, and hand its endpoint on to another lane.

// breakOff follows a failure of the fabric. The sockets may have the peer's last messages, so the endpoint lasts as long as they do.
func (l *Lane) breakOff(err error) {
	if errors.Is(err, syscall.ENODEV) { // A device that is added again may have the same name.
		l.shard.Condemn()
	}
	if _, violation := errors.AsType[*wire.ProtocolError](err); violation || l.sockets == nil || !l.endpoint.IsOpen() {
		l.broken = true
		l.endpoint.End(err)
		return
	}
	l.sever()
	if l.awaitLastWords(); err == syscall.ECONNRESET { //nolint:errorlint // A bare reset is most likely the peer's exit.
		l.quietTimer.Within(lastWords)
	} else {
		l.endpoint.NoteFabricLost(err)
	}
}

// tickQuiet takes a reset for a failure if no exit has followed it. On a dead link, nothing else would say so.
func (l *Lane) tickQuiet() {
	if l.awaitLastWords(); l.broken && l.sockets != nil {
		l.endpoint.NoteFabricLost(ep.ErrSilentPath)
	}
}

// sever closes the libfabric endpoint, and leaves all that the peer may lack to the socket.
func (l *Lane) sever() {
	if l.broken {
		return
	}
	l.broken = true
	l.logKept(l.endpoint.Packed())
	l.ring.renumber(l.peerHas())
	l.delivery.distrust()
	l.leaveFabric()
	if own := l.sockets.own; !own.dropped {
		own.out.Send(wire.Notice{Kind: wire.NoticeLost})
	}
	l.slot.Sever()
	l.slot.MarkDirty()
}

// doubtFabric follows each receipt. That shows that the peer runs, so it has to answer on the fabric too.
func (l *Lane) doubtFabric() {
	if l.broken {
		return
	}
	if l.doubt.confirmed(l.outbound.Acked()+l.raw.Acknowledged(), l.shard.Now(), l.pathTime()) {
		l.breakOff(ep.ErrSilentFabric)
	}
	l.owes.askAck = l.owes.askAck || l.ackAsked <= l.outbound.Acked()
}

// watchPath follows the sending of messages.
func (l *Lane) watchPath() {
	if l.endpoint.CanLeavePath() {
		l.pulse.noteSent(l.shard.Now())
		l.pulseTimer.Within(leastSilence)
	}
}

func (l *Lane) tickPulse() {
	if l.broken || l.idle && l.log.empty() {
		return
	}
	probe, dead, next := l.pulse.tick(l.shard.Now(), l.heard)
	switch {
	case dead:
		l.breakOff(ep.ErrSilentPath)
	case probe:
		l.Probe()
	}
	l.pulseTimer.Within(next + 2*l.pathTime())
}

// Succeed implements [ep.Spiller]. The lane begins with a spill, which sends again all that the peer may lack.
func (l *Lane) Succeed(former ep.Spiller, leads bool) {
	old := former.(*Lane)
	old.sever()
	l.sockets.follow(old.sockets, l)
	for _, p := range l.sockets.all {
		p.in.SetResting(false)
	}
	old.sockets, old.trusted = nil, false
	l.endpoint, old.endpoint = old.endpoint, l.endpoint
	l.log, old.log = old.log, l.log
	l.receipt = old.receipt
	l.ring.renumber(old.peerHas())
	l.delivery = old.delivery.successor(old.peerHas())
	l.course.spill(l.shard.Now())
	l.courseTimer.By(l.course.holdUntil)
	l.askAck()
	if leads {
		l.writeTo(l.sockets.own)
	}
	l.watchPath()
	l.reviewPairs()
}

// writeTo moves to a pair that the peer is known to read, unless the lane has a newer one.
func (l *Lane) writeTo(p *pair) {
	if l.sockets.writeTo(p) {
		l.delivery.restartSpill()
		p.announce(wire.NoticeMoved, l.endpoint.Packed())
	}
}
