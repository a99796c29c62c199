package ofilane

import (
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// sockets are a lane's control sockets, one for each direction.
type sockets struct {
	in        *control.Reader
	out       *control.Writer
	roundTrip time.Duration     // of their handshake
	both      [2]control.Socket // in and out

	copied     uint64 // the endpoint's number of the last message that has been sent on out
	announceBy uint64 // what out.Progress is once the kernel has the last spill's announcement
	// failedAt is the first of the fabric's messages after out has failed, or 0.
	failedAt uint64

	// The peer is spilling, after so many messages on the fabric.
	peerSpills bool
	peerSent   uint64
	marks      uint8
	ended      bool // The peer's kernel has closed in, and all of that has been read.
}

// announce tells the peer that an exit from now on leaves nothing missing but what went on the fabric, up to seq.
func (s *sockets) announce(seq uint64) {
	s.out.Send(wire.Notice{Kind: wire.NoticeSpill, Count: seq})
	s.announceBy = s.out.Progress() + uint64(s.out.Backlog())
}

func (s *sockets) announced() bool { return s.out.Progress() >= s.announceBy }

func (s *sockets) sendFrames(body []byte, seq, number uint64) {
	s.out.Send(wire.Notice{Kind: wire.NoticeFrames, Count: seq, Body: body})
	s.copied = number
}

// note takes a notice of the peer's course.
func (s *sockets) note(n wire.Notice) {
	s.peerSpills, s.peerSent = n.Kind == wire.NoticeSpill, n.Count
	if n.Kind == wire.NoticeMark {
		s.marks++
	}
}

func (s *sockets) end() { s.ended = true }

// marksRead and complete take a nil receiver too.
func (s *sockets) marksRead() uint8 {
	if s == nil {
		return 0
	}
	return s.marks
}

// complete reports whether the peer has exited, and nothing of its is missing.
func (s *sockets) complete(covered uint64) bool {
	return s != nil && s.ended && s.peerSpills && covered >= s.peerSent
}

// UseSockets implements [ep.Spiller].
func (l *Lane) UseSockets(in, out control.Socket) {
	l.sockets = &sockets{
		in: control.NewReader(in, l.shard, l), out: control.NewWriter(out, l.shard, l.onRoom), roundTrip: out.RoundTrip(),
		both: [2]control.Socket{in, out},
	}
	l.slot.MarkDirty()
}

// watchOutbound ends an endpoint whose outbound socket has failed, since the kernel has dropped what it held.
// After a reset the peer has most likely exited, and its own socket is read to the end first.
func (l *Lane) watchOutbound() {
	s, err := l.sockets, l.sockets.out.Err()
	switch {
	case err == nil:
	case !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE):
		l.endpoint.End(err)
	case s.failedAt == 0:
		s.failedAt, l.owes.askAck = l.outbound.Sent()+1, true
	case l.outbound.Acked() >= s.failedAt: // It lives.
		l.endpoint.End(syscall.ECONNRESET)
	}
}

// closeSockets tells the peer that this is no exit. A socket that has no room for that
// holds only messages that are being sent again, so an exclusive endpoint can reset it instead.
func (l *Lane) closeSockets() {
	l.sockets.out.Send(wire.Notice{Kind: wire.NoticeEnd})
	in, out := l.sockets.both[0], l.sockets.both[1]
	if l.sockets.out.Backlog() > 0 && !l.endpoint.Shared() {
		out.SetInbound() // The process may exit before the chore is done.
	}
	l.shard.Aside(func() { _, _ = out.Close(), in.Close() }) // The kernel has what was written.
}

// HasSockets reports whether UseSockets has been called.
func (l *Lane) HasSockets() bool { return l.sockets != nil }

func (l *Lane) onRoom() {
	if l.endpoint.IsOpen() {
		l.slot.MarkDirty()
	}
}

// SetIdle implements [ep.Lane].
func (l *Lane) SetIdle(idle bool) {
	if l.sockets != nil {
		l.sockets.in.SetResting(idle)
	}
}

// A Waker wakes an end whose provider cannot.
type Waker interface{ OnNotice(wire.Notice) }

// SetWaker names who takes the notices about sleep.
func (l *Lane) SetWaker(w Waker) { l.waker = w }

// Notify sends a waker's notice.
func (l *Lane) Notify(n wire.Notice) {
	if l.sockets.out.Send(n); l.sockets.out.Backlog() > maxBacklog {
		l.endpoint.End(wire.Violation("it asks to be woken, and does not read its control socket"))
	}
}

// OnNotice implements [control.Handler].
func (l *Lane) OnNotice(n wire.Notice) error {
	if err := l.endpoint.Err(); err != nil {
		return err
	}
	l.heard = l.shard.Now()
	l.slot.MarkDirty()
	switch n.Kind {
	case wire.NoticeFrames:
		if n.Count == 0 || l.delivery.isNew(n.Count) {
			return l.endpoint.Receive(n.Body, l)
		}
	case wire.NoticeSpill, wire.NoticeMark:
		l.sockets.note(n)
		l.owes.ack = l.owes.ack || n.Kind == wire.NoticeMark
	case wire.NoticeEnd:
		return syscall.ECONNRESET
	case wire.NoticeAsleep, wire.NoticeSent:
		if l.waker != nil {
			l.waker.OnNotice(n)
			l.shard.Rouse()
		}
	}
	return nil
}

// OnEnd implements [control.Handler].
func (l *Lane) OnEnd(err error) {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && !errors.As(err, new(*wire.ProtocolError)) {
		err = errno
	}
	if err != io.EOF { //nolint:errorlint // It is bare.
		l.endpoint.End(err)
		return
	}
	l.sockets.end()
	l.heard = l.shard.Now()
	l.awaitLastWords()
}

// awaitLastWords ends the endpoint of a peer that has left, unless the fabric may still bring something. RDM never says.
func (l *Lane) awaitLastWords() {
	if l.broken || l.provider.Spec.RDM || !l.endpoint.HasLinks() || l.Status().Complete || l.shard.Now()-l.heard >= lastWords {
		l.endpoint.End(ep.ErrLeft)
	} else {
		l.quietTimer.Reset(lastWords)
	}
}
