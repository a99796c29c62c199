package ofilane

import (
	"errors"
	"io"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These methods open and close a lane's control sockets, and act on what comes there.

// UseSockets implements [ep.Spiller].
func (l *Lane) UseSockets(in, out control.Socket) {
	l.sockets = newSockets(newPair(l, in, out))
	l.slot.MarkDirty()
}

// HasSockets reports whether UseSockets has been called.
func (l *Lane) HasSockets() bool { return l.sockets != nil }

// watchOutbound ends an endpoint whose outbound socket has failed, since the kernel has dropped what it held.
// After a reset the peer has most likely exited, and its own socket is read to the end first.
func (l *Lane) watchOutbound() {
	p := l.sockets.written
	switch err := p.out.Err(); {
	case !l.sockets.unwritable():
	case !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE):
		l.endpoint.End(err)
	case p.failedAt == 0:
		p.noteFailure(l.outbound.Sent() + 1)
		l.owes.askAck = true
	case l.outbound.Acked() >= p.failedAt: // It lives.
		l.endpoint.End(syscall.ECONNRESET)
	}
}

// closeSockets tells the peer that this is no exit. A socket that has no room for that
// holds only messages that are being sent again, so an exclusive endpoint can reset it instead.
func (l *Lane) closeSockets() {
	p := l.sockets.written
	if p.dropped {
		return
	}
	if p.out.Send(wire.Notice{Kind: wire.NoticeEnd}); p.out.Backlog() > 0 && !l.endpoint.Shared() {
		p.outSocket.SetInbound() // The process may exit before the chore is done.
	}
	for _, p := range l.sockets.all {
		p.drop()
	}
}

func (l *Lane) onRoom() {
	if l.endpoint.IsOpen() {
		l.slot.MarkDirty()
	}
}

// SetIdle implements [ep.Lane].
func (l *Lane) SetIdle(idle bool) {
	l.idle = idle
	l.settleRest()
}

// settleRest lets an idle lane's readers rest, unless it has to hear that its last messages have arrived.
func (l *Lane) settleRest() {
	rests := l.idle && (l.log.empty() || !l.endpoint.HasSpares())
	if l.sockets != nil && rests != l.rests {
		l.rests = rests
		for _, p := range l.sockets.all {
			p.in.SetResting(rests)
		}
	}
}

// A Waker wakes an end whose provider cannot.
type Waker interface{ OnNotice(wire.Notice) }

// SetWaker names who takes the notices about sleep.
func (l *Lane) SetWaker(w Waker) { l.waker = w }

// Running reports whether the lane's fabric is in use.
func (l *Lane) Running() bool { return !l.broken && l.endpoint.IsOpen() }

// Notify sends a waker's notice.
func (l *Lane) Notify(n wire.Notice) {
	out := l.sockets.own.out
	if out.Send(n); out.Backlog() > maxBacklog {
		l.endpoint.End(wire.Violation("it asks to be woken, and does not read its control socket"))
	}
}

func (l *Lane) onNotice(p *pair, n wire.Notice) error {
	if err := l.endpoint.Err(); err != nil {
		return err
	}
	l.heard = l.shard.Now()
	l.slot.MarkDirty()
	own := p == l.sockets.own
	switch n.Kind {
	case wire.NoticeFrames:
		if p.inUse {
			l.receipt.note(len(n.Body))
			return l.receive(n.Count, n.Body, nil)
		}
	case wire.NoticeSpill, wire.NoticeMark, wire.NoticeMoved:
		return l.onCourse(p, n)
	case wire.NoticeReceived:
		if p.inUse {
			return l.onReceipt(n.Count)
		}
	case wire.NoticeLost:
		if own {
			l.breakOff(ep.ErrPeerLostFabric)
		}
	case wire.NoticeEnd:
		return errEnded
	case wire.NoticeAsleep, wire.NoticeSent:
		if own && l.waker != nil && !l.broken {
			l.waker.OnNotice(n)
			l.shard.Rouse()
		}
	}
	return nil
}

func (l *Lane) onCourse(p *pair, n wire.Notice) error {
	if n.Kind == wire.NoticeMoved && (p.inUse || n.Count == 0) {
		return wire.Violation("it moved to a control socket that it was using already, or before its first message")
	}
	switch p.noteCourse(n); {
	case n.Kind == wire.NoticeMoved:
		l.writeTo(p)
	case n.Kind == wire.NoticeMark && p == l.sockets.own:
		if l.owes.ack = true; p.inUse {
			l.delivery.resumeAt(n.Count)
		}
	}
	return nil
}

func (l *Lane) onPairEnd(p *pair) {
	_, violation := errors.AsType[*wire.ProtocolError](p.end)
	switch {
	case violation:
		l.endpoint.End(p.end)
	case p.end == errEnded && p.inUse: //nolint:errorlint // It is bare.
		l.endpoint.End(syscall.ECONNRESET)
	default:
		l.heard = l.shard.Now()
		l.reviewPairs()
	}
}

// reviewPairs drops those that are of no more use, and ends the endpoint once its sockets have.
func (l *Lane) reviewPairs() {
	s := l.sockets
	if s.prune(l.endpoint.Received()); s.own.dropped && !l.broken {
		l.breakOff(syscall.ECONNRESET)
	}
	switch end := s.newest().end; {
	case end == errEnded: //nolint:errorlint // It is bare.
		l.endpoint.End(syscall.ECONNRESET)
	case end != nil && end != io.EOF: //nolint:errorlint // As above.
		l.endpoint.End(end)
	default:
		l.awaitLastWords()
	}
}

// awaitLastWords ends the endpoint of a peer that has left, unless the fabric may still bring something. RDM never says.
func (l *Lane) awaitLastWords() {
	switch {
	case l.sockets == nil || !l.sockets.ended():
	case l.broken || l.provider.Spec.RDM || !l.endpoint.HasLinks() || l.Status().Complete || l.shard.Now()-l.heard >= lastWords:
		l.endpoint.End(ep.ErrLeft)
	default:
		l.quietTimer.Within(lastWords)
	}
}
