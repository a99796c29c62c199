package ofilane

import (
	"cmp"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A receive is a buffer that is posted for the peer's next message.
type receive struct {
	buffer
	done bool
	len  int
	err  error
}

// replenish posts receives up to the ring's depth.
func (l *Lane) replenish() {
	first := l.receives.Len()
	for l.receives.Len() < l.sizer.depth && !l.broken && l.endpoint.Err() == nil {
		buf := l.buffers.get(l.sizer.size, &l.buffers.receives, 0)
		if buf.Buf == nil {
			break // All of its own are posted, which is enough.
		}
		l.receives.Push(receive{buffer: buf})
	}
	if l.receives.Len() == first {
		return
	}
	posts := l.shard.Posts(l.receives.Len() - first)
	for i := range posts {
		buf := l.receives.At(first + i)
		posts[i] = ofi.Post{Op: l.receiveOp(l.inbound.Received() + uint64(first+i)), Buf: buf.Bytes, Desc: buf.Desc}
	}
	n, err := l.raw.Recv(posts)
	for range len(posts) - n {
		l.buffers.put(l.receives.PopBack().buffer)
	}
	l.notePost(err)
}

func (l *Lane) onReceive(r *receive, c ofi.Completion) {
	if r.done {
		return
	}
	r.done, r.len = true, int(c.Len)
	if c.Code == 0 && r.len > len(r.Bytes) {
		c.Code = ofi.Truncated
	}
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
		r := l.receives.Pop()
		l.current = r.buffer
		if r.err == nil {
			r.err = l.parse(r.Bytes[:r.len])
		}
		l.buffers.put(l.current)
		l.current = buffer{}
		if r.err != nil {
			l.trusted = false
			l.breakOff(r.err)
		}
		l.slot.MarkDirty()
	}
}

// parse checks one message, and passes its frames on.
func (l *Lane) parse(message []byte) error {
	h, err := l.inbound.Accept(message)
	if err == nil {
		err = l.outbound.Apply(h)
	}
	if err != nil {
		return err
	}
	l.applyHeader(h)
	if body := message[wire.HeaderLen:]; len(body) > 0 {
		return l.receive(l.delivery.nextOnFabric(), body, l)
	}
	return nil
}

// receive takes the peer's message of the given number, which may have come before by another way.
func (l *Lane) receive(number uint64, body []byte, lender ep.Lender) error {
	switch due := l.endpoint.Received() + 1; {
	case number < due:
		return nil
	case number > due:
		return wire.Violation("message %d came where %d was due", number, due)
	}
	return l.endpoint.Receive(body, lender)
}

// Lend implements [ep.Lender]. A buffer has one holder, so only a message's last frame can keep it.
func (l *Lane) Lend(frame []byte, last bool) *ring.Buf {
	buf := l.current
	if !last || buf.Buf == nil || buf.home != nil || len(frame) < buf.Size()/loanShare {
		return nil
	}
	l.current = buffer{}
	return l.buffers.lend(buf)
}

func (l *Lane) applyHeader(h wire.Header) {
	l.heard = l.shard.PolledAt()
	least := l.roundTrip.Least()
	l.roundTrip.End(l.outbound.Acked(), l.heard)
	l.land(l.ring.acknowledge(l.outbound.Acked()))
	if !l.broken && l.course.noteMarks(h.Marks, l.heard) {
		l.delivery.noteRead(l.endpoint.Packed())
		l.endpoint.NoteOnFabric()
	}
	l.owes.ack = l.owes.ack || h.Flags&wire.FlagAck != 0
	if l.sizer.noteDemand(h) {
		l.noteGrown()
		l.owes.askAck = l.owes.askAck || h.Flags&wire.FlagStarved != 0 // The answer tells how long the path is.
		l.sizer.enlarge(l.ringShare())
	} else if l.roundTrip.Least() != least && l.reviewTimer.IsSet() {
		l.sizer.enlarge(l.ringShare())
	}
	switch {
	case !l.endpoint.InHandshake():
	case l.outbound.Acked() > 0:
		l.endpoint.FinishHandshake()
	case l.inbound.Received() == 1: // A busy peer needs as long again for the answer.
		l.owes.askAck = true
		l.endpoint.ExtendHandshake()
	}
}

// pathTime returns the path's round trip. A peer that is always busy inflates the fabric's, but not the kernel's.
func (l *Lane) pathTime() time.Duration {
	if l.sockets != nil {
		return min(cmp.Or(l.roundTrip.Least(), time.Second), l.sockets.written.roundTrip)
	}
	return min(l.roundTrip.Least(), time.Second)
}

// pathBytes returns what has to be on its way to fill the path. Credit comes back in batches, so that is twice what a port sends in a round trip.
func (l *Lane) pathBytes() int {
	return int(l.pathTime()/time.Microsecond) * max(2*l.traits.Rate, leastPathRate)
}

// ringShare returns the bytes that the receives may take. Half of the endpoint's share of the budget is for its sends and loans.
func (l *Lane) ringShare() int {
	return min(max(shortRing, l.pathBytes()), max(l.shard.Pool().FairShare()/2, 1))
}

// noteGrown follows whatever may have made the rings grow.
func (l *Lane) noteGrown() {
	if !l.reviewTimer.IsSet() {
		l.endpoint.SetBulk(true)
		l.reviewTimer.Within(ep.ReviewPeriod)
	}
}

// review shrinks the ring. A posted receive cannot be cancelled, so the peer is asked to use up the surplus ones.
func (l *Lane) review() {
	idle := l.sizer.review(l.ringShare())
	if l.broken || idle && l.buffers.onlyOwn() {
		l.endpoint.SetBulk(false)
		return
	}
	for i := 0; idle && i < l.receives.Len(); i++ {
		l.owes.askDrain = l.owes.askDrain || l.receives.At(i).home == nil
	}
	l.slot.MarkDirty()
	l.noteGrown()
}
