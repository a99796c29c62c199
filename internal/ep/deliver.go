package ep

import (
	"syscall"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// Received returns the number of the peer's last message that Receive has had.
func (e *Endpoint) Received() uint64 { return e.received }

// Receive checks the frames of the peer's next message, and gives them to their links. After an
// error, no further message can be trusted. A message that has come by a control socket has no lender.
//
// On a shared ring the peer can change body at any time. So each field is read once, and
// only the copy is checked and used.
func (e *Endpoint) Receive(body []byte, lender Lender) error {
	e.received++
	e.Shard().Count(progress.MessagesReceived, 1)
	for len(body) > 0 {
		id, frame, rest, err := wire.NextFrame(body)
		if err != nil {
			return err
		}
		body = rest
		var loan *ring.Buf
		if len(frame) >= MinLoan && lender != nil {
			loan = lender.Lend(frame, len(rest) == 0)
		}
		kept, err := e.deliverFrame(id, frame, loan, lender == nil)
		if loan != nil && !kept {
			loan.Release()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deliverFrame reports whether a stream has kept the loan, which may be nil.
func (e *Endpoint) deliverFrame(id uint32, frame []byte, loan *ring.Buf, bySocket bool) (kept bool, err error) {
	h, payload, err := wire.ParseFrame(frame)
	if err != nil {
		return false, err
	}
	if step, ok := h.Step(); ok {
		step.Body = string(payload[:min(len(payload), wire.MinReceive)])
		return false, e.deliverStep(id, step)
	}
	if err := e.drawOnPool(h, len(payload)); err != nil {
		return false, err
	}
	l := e.links[id]
	if l == nil { // It has closed here, and the peer has yet to hear.
		return false, nil
	}
	if bySocket {
		l.bySocket += len(payload)
	}
	if kept, err = l.deliver(h, payload, loan); err != nil {
		l.Reset(err) // The endpoint's other links are sound.
	}
	return kept, nil
}

func (e *Endpoint) deliverStep(id uint32, step wire.Step) error {
	switch l := e.links[id]; {
	case step.OfPool():
		return e.onPoolStep(step)
	case l == nil && step.Kind == wire.StepOpen:
		return e.onOpen(id)
	case l == nil:
	case step.Kind == wire.StepHangUp:
		l.end(syscall.ECONNRESET)
	case l.opening == nil && step.Kind == wire.StepHeld: // The sockets have got in after the dialer gave up on them.
	case l.confirmer != nil && step.Kind == wire.StepQueued:
		l.wakeConfirmer()
	case l.opening == nil:
		l.Reset(wire.Violation("it sent a step of the handshake on a link that is open"))
	default:
		if err := l.opening.OnStep(step); err != nil {
			l.Reset(err)
		}
	}
	return nil
}

func (l *Link) deliver(h wire.FrameHeader, payload []byte, loan *ring.Buf) (kept bool, err error) {
	if l.stream == nil {
		return false, wire.Violation("it sent data on a link that is still opening")
	}
	l.received++
	kept, err = l.stream.Deliver(h, payload, loan)
	if h.Last() && err == nil {
		l.end(syscall.ECONNRESET)
	}
	return kept, err
}
