package ep

import (
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// receiver is an endpoint's receive ring.
type receiver struct {
	receives      ring.Ring[operation] // They are posted, oldest first.
	spareReceives []*ring.Buf
	inbound       wire.ReceiveCredit
	ackDue        bool // The peer wants an answer now.
	discarding    bool // No further message can be trusted.
}

// replenish posts receives up to the ring's depth, a batch in each call.
func (e *Endpoint) replenish() {
	added := 0
	for e.receives.Len() < e.depth {
		next := e.receiveBuffer()
		if next.buf == nil {
			break // All of its own are posted, which is enough.
		}
		e.receives.Push(next)
		added++
	}
	if added == 0 {
		return
	}
	// Finding buffers may have released the lock, and older receives may have gone.
	first := e.receives.Len() - added
	posts := e.shard.Posts(added)
	for i := range posts {
		buf := e.receives.At(first + i).buf
		posts[i] = ofi.Post{Op: e.receiveOp(e.inbound.Received() + uint64(first+i)), Buf: buf.Bytes, Desc: buf.Desc}
	}
	if first == 0 && e.inbound.Overdraft { // Messages may have been waiting for these.
		e.shard.PollSoon()
	}
	e.shard.Count(progress.Calls, 1)
	n, err := e.raw.Recv(posts)
	for range len(posts) - n {
		e.putBack(e.receives.PopBack(), &e.spareReceives)
	}
	e.notePost(err)
}

func (e *Endpoint) onReceive(r *operation, c ofi.Completion) {
	if r.done {
		return
	}
	r.done, r.len = true, int(c.Len)
	if c.Code != 0 {
		r.err = e.failure("fi_recv", c)
	}
	if e.state == connecting {
		e.shard.ReadEventsSoon() // The event queue says how the handshake ended.
		return
	}
	e.deliver()
}

// deliver hands on the completed messages at the front of the ring. Receives
// are matched in order, but on RDM they may complete in any.
func (e *Endpoint) deliver() {
	for !e.discarding && e.receives.Len() > 0 && e.receives.At(0).done {
		r := e.receives.Pop()
		if e.state == ending {
			e.drained++
		}
		kept, err := e.parse(r)
		if kept {
			e.ringBytes -= r.buf.Size()
		} else {
			e.putBack(r, &e.spareReceives)
		}
		if err != nil {
			e.discarding = true
			e.End(err)
		}
		e.slot.MarkDirty()
	}
}

// parse checks one message and gives its frames to their streams. It reports
// whether one of them has kept the buffer.
func (e *Endpoint) parse(r operation) (kept bool, err error) {
	switch {
	case r.err != nil:
		return false, r.err
	case r.len > len(r.buf.Bytes):
		return false, brokenBy(&ofi.Error{Call: "fi_recv", Code: ofi.Truncated})
	}
	message := r.buf.Bytes[:r.len]
	if err := e.applyHeader(message); err != nil {
		return false, err
	}
	for body := message[wire.HeaderLen:]; len(body) > 0; {
		id, frame, rest, err := wire.NextFrame(body)
		if err != nil {
			return false, err
		}
		body = rest
		var loan *ring.Buf
		if len(rest) == 0 && !r.own && len(frame) >= max(minLoan, r.buf.Size()/loanShare) {
			loan = r.buf
		}
		if kept, err = e.deliverFrame(id, frame, loan); err != nil {
			return false, err
		}
	}
	return kept, nil
}

func (e *Endpoint) applyHeader(message []byte) error {
	h, err := e.inbound.Accept(message)
	if err != nil {
		return err
	}
	if err := e.outbound.Apply(h); err != nil {
		return err
	}
	e.notifyAcked()
	e.endTiming()
	e.shard.Count(progress.MessagesReceived, 1)
	e.heard, e.answered = e.shard.PolledAt(), e.shard.PolledAt()
	e.ackDue = e.ackDue || h.Flags&wire.FlagAck != 0
	e.noteDemand(h)
	switch {
	case !e.inHandshake():
	case e.outbound.Acked() > 0:
		e.finishHandshake(e.err)
	case e.inbound.Received() == 1: // A busy peer needs as long again for the answer.
		e.askAck = true
		e.startHandshakeClock()
	}
	return nil
}

// deliverFrame reports whether a stream has kept the loan, which may be nil.
func (e *Endpoint) deliverFrame(id uint32, frame []byte, loan *ring.Buf) (kept bool, err error) {
	if e.area != nil && len(frame) == wire.ReferenceLen {
		return false, e.onReturn(frame)
	}
	h, payload, notStream := wire.ParseFrame(frame)
	if notStream == nil && e.area != nil && h.Flags&wire.FlagReference != 0 {
		return false, e.deliverReference(id, h, payload)
	}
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

// deliverReference sees to it that the reference goes back, even if its link has closed.
func (e *Endpoint) deliverReference(id uint32, h wire.FrameHeader, reference []byte) error {
	loan, err := e.follow(reference)
	if err != nil {
		return err
	}
	kept, offered := false, loan
	if len(loan.Bytes) < minLoan {
		offered = nil
	}
	if l := e.links[id]; l != nil {
		kept, err = l.deliver(h, loan.Bytes, offered)
		err = l.blame(err)
	}
	if !kept {
		loan.Release()
	}
	return err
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
