package ofilane

import (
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
	current       operation // the message that is being parsed
	ackDue        bool      // The peer wants an answer now.
	trusted       bool      // The handshake has let messages flow, and none has been faulty.
	drained       int       // messages that have been received since the endpoint ended
}

// replenish posts receives up to the ring's depth, a batch in each call.
func (l *Lane) replenish() {
	added := 0
	for l.receives.Len() < l.depth {
		next := l.receiveBuffer()
		if next.buf == nil {
			break // All of its own are posted, which is enough.
		}
		l.receives.Push(next)
		added++
	}
	if added == 0 {
		return
	}
	// Finding buffers may have released the lock, and older receives may have gone.
	first := l.receives.Len() - added
	posts := l.shard.Posts(added)
	for i := range posts {
		buf := l.receives.At(first + i).buf
		posts[i] = ofi.Post{Op: l.receiveOp(l.inbound.Received() + uint64(first+i)), Buf: buf.Bytes, Desc: buf.Desc}
	}
	if first == 0 && l.inbound.Overdraft { // Messages may have been waiting for these.
		l.shard.PollSoon()
	}
	l.shard.Count(progress.Calls, 1)
	n, err := l.raw.Recv(posts)
	for range len(posts) - n {
		l.putBack(l.receives.PopBack(), &l.spareReceives)
	}
	l.notePost(err)
}

func (l *Lane) onReceive(r *operation, c ofi.Completion) {
	if r.done {
		return
	}
	r.done, r.len = true, int(c.Len)
	if c.Code != 0 {
		r.err = l.failure("fi_recv", c)
	}
	if l.endpoint.Connecting() {
		l.shard.ReadEventsSoon() // The event queue says how the handshake ended.
		return
	}
	l.deliver()
}

// deliver hands on the completed messages at the front of the ring. Receives
// are matched in order, but on RDM they may complete in any.
func (l *Lane) deliver() {
	for l.trusted && l.receives.Len() > 0 && l.receives.At(0).done {
		l.current = l.receives.Pop()
		if l.endpoint.Err() != nil {
			l.drained++
		}
		err := l.parse(l.current)
		l.putBack(l.current, &l.spareReceives)
		l.current = operation{}
		if err != nil {
			l.trusted = false
			l.endpoint.End(err)
		}
		l.slot.MarkDirty()
	}
}

// parse checks one message, and passes its frames on.
func (l *Lane) parse(r operation) error {
	switch {
	case r.err != nil:
		return r.err
	case r.len > len(r.buf.Bytes):
		return brokenBy(&ofi.Error{Call: "fi_recv", Code: ofi.Truncated})
	}
	message := r.buf.Bytes[:r.len]
	if err := l.applyHeader(message); err != nil {
		return err
	}
	return l.endpoint.Receive(message[wire.HeaderLen:], l)
}

// Lend implements [ep.Lender]. A buffer has one holder, so only a message's last frame can keep it.
func (l *Lane) Lend(frame []byte, last bool) *ring.Buf {
	buf := l.current.buf
	if !last || l.current.own || len(frame) < buf.Size()/loanShare {
		return nil
	}
	l.ringBytes -= buf.Size()
	l.current = operation{}
	return buf
}

func (l *Lane) applyHeader(message []byte) error {
	h, err := l.inbound.Accept(message)
	if err != nil {
		return err
	}
	if err := l.outbound.Apply(h); err != nil {
		return err
	}
	least := l.endpoint.LeastRoundTrip()
	l.endpoint.NoteAcked(l.outbound.Acked(), l.shard.PolledAt())
	if l.endpoint.LeastRoundTrip() != least {
		l.refit()
	}
	l.heard, l.answered = l.shard.PolledAt(), l.shard.PolledAt()
	l.ackDue = l.ackDue || h.Flags&wire.FlagAck != 0
	l.noteDemand(h)
	switch {
	case !l.endpoint.InHandshake():
	case l.outbound.Acked() > 0:
		l.endpoint.FinishHandshake()
	case l.inbound.Received() == 1: // A busy peer needs as long again for the answer.
		l.askAck = true
		l.endpoint.ExtendHandshake()
	}
	return nil
}

// Drain implements [progress.Member]. Messages that the peer has sent beyond its credit
// may be waiting for receives.
func (l *Lane) Drain() bool {
	if !l.endpoint.HasLinks() || !l.trusted {
		return false
	}
	if l.inbound.Overdraft && l.drained < wire.MaxOverdraft+l.provider.Spec.Depth {
		l.replenish()
	}
	return true
}
