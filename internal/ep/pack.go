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

func (e *Endpoint) hasFrames() bool { return e.steps.Len()+e.short.Len()+e.long.Len() > 0 }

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
	return total + backlogOf(&e.long, limit-total)
}

// backlogOf also drops from the front of the queue the links that have nothing to send.
func backlogOf(queue *ring.Ring[*Link], limit int) (total int) {
	for queue.Len() > 0 && (*queue.At(0)).pending() == 0 {
		queue.Pop().queued = false
	}
	for i := 0; i < queue.Len() && total < limit; i++ {
		total += wire.PrefixLen + (*queue.At(i)).pending()
	}
	return total
}

// pack fills body with frames: the steps, and then one from each link in turn.
func (e *Endpoint) pack(body []byte) (n int) {
	for e.steps.Len() > 0 && len(body)-n >= wire.PrefixLen+wire.StepLen {
		step := e.steps.Pop()
		length := step.Put(body[n+wire.PrefixLen:])
		wire.PutPrefix(body[n:], step.link, length)
		n += wire.PrefixLen + length
	}
	// Filling a frame may release the lock. A link that opens meanwhile must wait
	// for the next message, or its frame would overtake its last step.
	hasRoom := func() bool { return len(body)-n >= wire.PrefixLen+MinFrame && e.steps.Len() == 0 }

	// Short frames leave half of the message to the long ones, or they could starve them.
	for turns := e.short.Len(); turns > 0 && hasRoom() && (e.long.Len() == 0 || n < len(body)/2); turns-- {
		l := e.short.Pop()
		if l.pending() > shortFrame {
			e.long.Push(l)
		} else {
			n += e.packFrame(body[n:], l)
		}
	}
	for turns := e.long.Len(); turns > 0 && hasRoom(); turns-- {
		n += e.packFrame(body[n:], e.long.Pop())
	}
	return n
}

// packFrame takes the turn of a link that has left its queue.
func (e *Endpoint) packFrame(room []byte, l *Link) int {
	l.queued = false
	if l.pending() == 0 {
		return 0
	}
	l.last = e.outbound.Sent()
	l.sent++
	length, ack := l.stream.Fill(room[wire.PrefixLen:])
	wire.PutPrefix(room, l.id, length)
	l.peerKnows = l.peerKnows || l.endsWith(room[wire.PrefixLen:][:length])
	if ack {
		e.askAck = true
		e.ackWaiters.Push(ackWaiter{l.id, l.last})
	}
	if l.pending() > 0 {
		e.enqueue(l)
	}
	return wire.PrefixLen + length
}
