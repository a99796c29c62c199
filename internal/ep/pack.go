package ep

import (
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// packer has the links that wait to send. They are served in turn, and those with a
// short frame first, so that no request waits for other links' bulk data.
type packer struct {
	short, long ring.Ring[*Link]
	// hurried has the links that Hurry has let go ahead. They also stay in the queue of their usual turn.
	hurried     ring.Ring[*Link]
	parcelWaits bool // The last message went ahead of a parcel.
	// lastFramed is the last message that has been packed, and lastPayload the last with a payload.
	lastFramed, lastPayload uint64
}

// LastPayload returns the last message that has been packed with a payload.
func (e *Endpoint) LastPayload() uint64 { return e.lastPayload }

// enqueue gives l a turn to send, unless it has one coming.
func (e *Endpoint) enqueue(l *Link) {
	if !l.queued {
		l.queued = true
		e.short.Push(l) // How much it has is seen when its turn comes.
	}
}

// HasFrames reports whether any link waits for its turn.
func (e *Endpoint) HasFrames() bool { return e.steps.Len()+e.short.Len()+e.long.Len() > 0 }

// pending returns the size of the frame that l could send now, or 0.
func (l *Link) pending() int {
	if l.closed {
		return 0
	}
	return l.stream.Pending()
}

// Backlog returns about how many bytes of frames are pending, up to limit.
func (e *Endpoint) Backlog(limit int) int {
	total := (wire.PrefixLen + wire.StepLen) * e.steps.Len()
	total += backlogOf(&e.short, limit-total)
	return total + backlogOf(&e.long, limit-total)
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

// MinBody is the least room in which Pack is sure to put something.
const MinBody = wire.PrefixLen + minFrame

// Pack fills the body of the given message with frames: the steps, and then one from each link
// in turn. It stops at a parcel that fits a message of its own, of the given limit. It returns
// the length, and may release the lock.
func (e *Endpoint) Pack(message uint64, body []byte, limit int) int {
	e.lastFramed = message
	n := e.packSteps(body)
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
	return len(rest) >= MinBody && e.steps.Len() == 0
}

// packFrame takes the turn of a link that has left its queue, and has so much pending.
func (e *Endpoint) packFrame(room []byte, l *Link, pending int) int {
	l.queued = false
	if pending == 0 {
		return 0
	}
	return e.fillFrame(room, l)
}

// fillFrame puts l's next frame in room, and returns its size.
func (e *Endpoint) fillFrame(room []byte, l *Link) int {
	l.last = e.lastFramed // Status must not miss the frame while the lock is released.
	n, h, ack := l.stream.Fill(room[frameOverhead:])
	return e.sealFrame(room[:frameOverhead+n], l, h, ack)
}

// sealFrame puts the headers before a frame's payload, ends its link's turn, and returns its size.
func (e *Endpoint) sealFrame(frame []byte, l *Link, h wire.FrameHeader, ack bool) int {
	wire.PutPrefix(frame, l.id, len(frame)-wire.PrefixLen)
	h.Put(frame[wire.PrefixLen:])
	l.last, l.peerKnows = e.lastFramed, l.peerKnows || l.endsWith(h)
	l.sent++
	payload := len(frame) > frameOverhead
	if payload {
		l.lastPayload, e.lastPayload = l.last, l.last
	}
	if h.Last() {
		e.closing.Push(waiter{l.id, l.last})
		ack = ack && !e.durable
	}
	if ack {
		e.ackWaiters.Push(waiter{l.id, l.last})
	}
	if ack || (payload || l.received > 0) && e.roundTrip.due(e.shard.PolledAt()) {
		e.lane.AskAck()
	}
	if l.pending() > 0 {
		e.enqueue(l)
	}
	return len(frame)
}
