package ep

import (
	"syscall"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// Receive checks the frames of a message, and gives them to their links. After an
// error, no further message can be trusted.
//
// On a shared ring the peer can change body at any time. So each field is read once, and
// only the copy is checked and used.
func (e *Endpoint) Receive(body []byte, lender Lender) error {
	e.shard.Count(progress.MessagesReceived, 1)
	for len(body) > 0 {
		id, frame, rest, err := wire.NextFrame(body)
		if err != nil {
			return err
		}
		body = rest
		var loan *ring.Buf
		if len(frame) >= MinLoan {
			loan = lender.Lend(frame, len(rest) == 0)
		}
		kept, err := e.deliverFrame(id, frame, loan)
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
func (e *Endpoint) deliverFrame(id uint32, frame []byte, loan *ring.Buf) (kept bool, err error) {
	h, payload, notStream := wire.ParseFrame(frame)
	l := e.links[id]
	switch {
	case l == nil:
		return false, e.onStray(id, frame)
	case len(frame) == 0 && e.shared:
		l.end(syscall.ECONNRESET)
		return false, nil
	case notStream != nil:
		return false, l.blame(l.deliverStep(frame, notStream))
	}
	kept, err = l.deliver(h, payload, loan)
	return kept, l.blame(err)
}

// blame resets the link for a violation, and returns that if it must end the endpoint too.
func (l *Link) blame(err error) error {
	if err == nil || !l.e.shared {
		return err
	}
	l.Reset(err) // The endpoint's other links are sound.
	return nil
}

// deliverStep takes a frame that is too short for a stream, as notStream says.
func (l *Link) deliverStep(frame []byte, notStream error) error {
	step, ok := wire.ParseStep(frame)
	if !ok || l.opening == nil {
		return notStream
	}
	return l.opening.OnStep(step)
}

func (l *Link) deliver(h wire.FrameHeader, payload []byte, loan *ring.Buf) (kept bool, err error) {
	if l.stream == nil {
		return false, wire.Violation("it sent data on a link that is still opening")
	}
	l.received++
	last := l.endsWith(h)
	l.peerKnows = l.peerKnows || last
	kept, err = l.stream.Deliver(h, payload, loan)
	if last && err == nil {
		l.end(syscall.ECONNRESET)
	}
	return kept, err
}
