package ep

import (
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// enqueue gives l a turn to send, unless it has one coming.
func (e *Endpoint) enqueue(l *Link) {
	if !l.queued {
		l.queued = true
		e.short.Push(l) // How much it has is seen when its turn comes.
	}
}

func (e *Endpoint) hasFrames() bool {
	return e.steps.Len()+e.short.Len()+e.long.Len() > 0 || e.returnsDue()
}

// pending returns the size of the frame that l could send now, or 0.
func (l *Link) pending() int {
	if l.closed {
		return 0
	}
	return l.stream.Pending()
}

// backlog returns about how many bytes of frames are pending, up to limit.
func (e *Endpoint) backlog(limit int) int {
	total := (wire.PrefixLen + wire.StepLen) * e.steps.Len()
	total += backlogOf(&e.short, limit-total)
	total += backlogOf(&e.long, limit-total)
	if total > 0 || e.returnsDue() {
		total += returnLen * e.returns.Len()
	}
	return total
}

// backlogOf also drops from the front of the queue the links that have nothing to send.
func backlogOf(queue *ring.Ring[*Link], limit int) (total int) {
	for i := 0; i < queue.Len() && total < limit; {
		pending := (*queue.At(i)).pending()
		if i == 0 && pending == 0 {
			queue.Pop().queued = false
			continue
		}
		total += wire.PrefixLen + pending
		i++
	}
	return total
}

// frameOverhead is what precedes the payload of a stream's frame.
const frameOverhead = wire.PrefixLen + wire.FrameHeaderLen

// pack fills body with frames: the steps, and then one from each link in turn.
// It stops at a parcel that fits a message of its own, of the given limit.
func (e *Endpoint) pack(body []byte, limit int) int {
	n := e.packSteps(body)
	if e.returns.Len() > 0 {
		n += e.packReturns(body[n:])
	}
	hasRoom := func() bool { return e.roomForFrame(body[n:]) }

	// Short frames leave half of the message to the long ones, or they could starve them.
	for turns := e.short.Len(); turns > 0 && hasRoom() && (e.long.Len() == 0 || n < len(body)/2); turns-- {
		l := e.short.Pop()
		if pending := l.pending(); pending > shortFrame {
			e.long.Push(l)
		} else {
			n += e.packFrame(body[n:], l, pending)
		}
	}
	// A parcel that has waited once already is copied, or steps could starve it.
	waited := e.parcelWaits
	e.parcelWaits = false
	for turns := e.long.Len(); turns > 0 && hasRoom(); turns-- {
		if !waited && n > 0 && (*e.long.At(0)).parcelFits(limit) {
			e.parcelWaits = true
			break
		}
		l := e.long.Pop()
		n += e.packFrame(body[n:], l, l.pending())
		if e.turnBytes >= e.provider.MaxInFlight { // The peer can start on what references name.
			break
		}
	}
	return n
}

func (e *Endpoint) packSteps(body []byte) (n int) {
	for e.steps.Len() > 0 && len(body)-n >= wire.PrefixLen+wire.StepLen {
		step := e.steps.Pop()
		length := step.Put(body[n+wire.PrefixLen:])
		wire.PutPrefix(body[n:], step.link, length)
		n += wire.PrefixLen + length
	}
	return n
}

// roomForFrame reports whether a stream's frame may come next in a message.
// Filling a frame may release the lock. A link that opens meanwhile must wait
// for the next message, or its frame would overtake its last step.
func (e *Endpoint) roomForFrame(rest []byte) bool {
	return len(rest) >= wire.PrefixLen+minFrame && e.steps.Len() == 0
}

// packFrame takes the turn of a link that has left its queue, and has so much pending.
func (e *Endpoint) packFrame(room []byte, l *Link, pending int) int {
	l.queued = false
	if pending == 0 {
		return 0
	}
	return e.fillFrame(room, l, pending)
}

// fillFrame puts l's next frame in room, and returns its size.
func (e *Endpoint) fillFrame(room []byte, l *Link, pending int) int {
	l.last = e.outbound.Sent() // Status must not miss the frame while the lock is released.
	if e.area != nil && pending > wire.FrameHeaderLen+minReference {
		n, ok := e.packReference(room, l)
		if ok || l.pending() == 0 { // Looking for a buffer may have released the lock.
			return n
		}
	}
	n, h, ack := l.stream.Fill(room[frameOverhead:])
	return e.sealFrame(room[:frameOverhead+n], l, h, ack)
}

// sealFrame puts the headers before a frame's payload, ends its link's turn, and returns its size.
func (e *Endpoint) sealFrame(frame []byte, l *Link, h wire.FrameHeader, ack bool) int {
	wire.PutPrefix(frame, l.id, len(frame)-wire.PrefixLen)
	h.Put(frame[wire.PrefixLen:])
	l.last = e.outbound.Sent()
	l.sent++
	l.noteFrame(h, len(frame) > frameOverhead)
	l.peerKnows = l.peerKnows || l.endsWith(h)
	if ack {
		e.askAck = true
		e.ackWaiters.Push(ackWaiter{l.id, l.last})
	}
	if l.pending() > 0 {
		e.enqueue(l)
	}
	return len(frame)
}
