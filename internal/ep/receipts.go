package ep

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// receipts says how far an endpoint's messages have got, and which links wait to hear of that.
type receipts struct {
	durable    bool
	acked      uint64
	ackWaiters ring.Ring[waiter]
	// closing has the links whose last frame has been packed, and not yet dispatched.
	closing ring.Ring[waiter]
	// impatientUntil ends the time in which a bare FIN gets no wait, since one was stuck.
	impatientUntil progress.Time

	roundTrip roundTrip
}

// A waiter is a link that waits for upTo messages.
type waiter struct {
	link uint32 // It is no pointer, so that a peer that never answers keeps no closed stream alive.
	upTo uint64
}

// SetDurable says that a message which the lane has sent reaches the peer whatever becomes
// of this end. A link then closes without waiting for an acknowledgement.
func (e *Endpoint) SetDurable() { e.durable = true }

// NoteAsked follows a message that asks for an acknowledgement.
func (e *Endpoint) NoteAsked(message uint64) { e.roundTrip.start(message, e.shard.Now()) }

// NoteAcked says that the peer has so many messages, as of now.
func (e *Endpoint) NoteAcked(upTo uint64, now progress.Time) {
	e.acked = upTo
	for e.ackWaiters.Len() > 0 && e.ackWaiters.At(0).upTo <= upTo {
		if l := e.links[e.ackWaiters.Pop().link]; l != nil {
			l.stream.Acked()
		}
	}
	e.roundTrip.end(upTo, now)
}

// LeastRoundTrip returns the least time that an acknowledgement has taken, or 0.
func (e *Endpoint) LeastRoundTrip() time.Duration { return e.roundTrip.least }

// EndsClosingLink reports whether a link waits for so many messages to be dispatched.
func (e *Endpoint) EndsClosingLink(upTo uint64) bool {
	return e.closing.Len() > 0 && e.closing.At(0).upTo <= upTo
}

// NoteDispatched says that the lane has sent so many messages.
func (e *Endpoint) NoteDispatched(upTo uint64) {
	for e.EndsClosingLink(upTo) {
		if l := e.links[e.closing.Pop().link]; l != nil {
			l.stream.Dispatched(e.durable)
		}
	}
}
