package ep

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A program may exit as soon as Close returns. So a closing link has to get its
// frames to where they no longer depend on this process, and the peer's
// process may be too busy to help.

// courier is the state for that.
type courier struct {
	// direct is set if no proxy is in the way, which might drop bytes that it has
	// taken when this process exits.
	direct bool

	// hurried has the links that Hurry has let go ahead. They also stay in the
	// queue of their usual turn.
	hurried ring.Ring[*Link]

	// closing has the links whose last frame has been composed, and not yet dispatched.
	closing ring.Ring[ackWaiter]
	// dispatched is the count of messages up to the last that the provider has reported as sent.
	// flushed counts those that a kernel is known to have sent too.
	dispatched, flushed uint64
	// askAt is when to ask the peer to acknowledge the payloads so far, or Never. Where
	// its host cannot vouch for them, a later Close would otherwise have to wait for that.
	askAt progress.Time
	// impatientUntil ends the time in which a bare FIN gets no wait, since one was stuck.
	impatientUntil progress.Time

	// entrusted is set from when a Close has relied on messages in the peer's shared
	// memory until the peer has taken them.
	entrusted bool

	drained int // messages that have been received since the endpoint ended
}

// Hurry is Flush for a closing link, which has waited for so long without progress.
// From now on its frames may go while others spare what is entrusted, and beyond
// credit where the peer allows that.
func (l *Link) Hurry(waited time.Duration) {
	e := l.e
	// An overdraft takes many small messages, so much data waits for a peer that is just slow.
	worthIt := l.pending() <= shortFrame || e.outbound.Overdrawn() || waited >= creditPatience
	if (e.inbound.Overdraft && worthIt || e.entrusted) && !l.hurried && l.pending() > 0 {
		l.hurried = true
		e.dropUnhurried()
		e.hurried.Push(l)
	}
	l.Ready()
	e.shard.Flush()
	if !l.closed && e.sends.Len() > 0 { // The send is often done already.
		e.shard.Poll()
	}
}

// dropUnhurried reports whether a hurried link is left that has something to send.
func (e *Endpoint) dropUnhurried() bool {
	for e.hurried.Len() > 0 && (*e.hurried.At(0)).pending() == 0 {
		e.hurried.Pop().hurried = false
	}
	return e.hurried.Len() > 0
}

// packOverdraft is pack for a message that has no credit. It takes only what
// hurried links need: the steps, which their frames must not overtake, and those frames.
func (e *Endpoint) packOverdraft(body []byte) int {
	n := e.packSteps(body)
	for e.roomForFrame(body[n:]) && e.dropUnhurried() {
		l := *e.hurried.At(0)
		n += e.fillFrame(body[n:], l, l.pending())
	}
	return n
}

// endsClosingLink reports whether a link waits for the provider to have sent the given count of messages.
func (e *Endpoint) endsClosingLink(upTo uint64) bool {
	return e.closing.Len() > 0 && e.closing.At(0).upTo <= upTo
}

// noteDispatched follows the provider's report that it has sent so many messages.
func (e *Endpoint) noteDispatched(upTo uint64) {
	e.dispatched = upTo
	for e.endsClosingLink(upTo) {
		if l := e.links[e.closing.Pop().link]; l != nil {
			l.stream.Dispatched()
		}
	}
}

// Delivered reports whether Close may return, having waited for so long without
// progress. That is when the link's frames reach the peer even if this process exits.
//
// A last frame without payload is not worth a wait for the peer's process. If
// that is stuck, an exit turns the peer's EOF into a reset.
func (l *Link) Delivered(waited time.Duration) bool {
	e := l.e
	bare := l.pending() <= wire.FrameHeaderLen && l.lastPayload <= max(e.outbound.Acked(), e.flushed)
	if l.pending() == 0 && e.delivered(l.last, bare) {
		return true
	}
	if bare && waited >= finPatience {
		e.impatientUntil = e.shard.Now() + finGap
	}
	return bare && e.shard.Now() < e.impatientUntil
}

// delivered reports whether so many messages no longer depend on this process.
// For a bare FIN it takes the provider's word, however little that says.
func (e *Endpoint) delivered(upTo uint64, bare bool) bool {
	switch {
	case upTo <= e.outbound.Acked():
		return true
	case upTo > e.dispatched:
		return false
	case e.provider.Spec.KernelSockets && e.direct:
		e.shard.PollSoon()
		if e.raw.Flushed() {
			e.flushed = e.dispatched
		}
		return upTo <= e.flushed
	}
	e.entrusted = e.entrusted || e.provider.SharedMemory && !bare
	return bare || e.provider.SharedMemory || e.shard.Domain().Traits().SendsArrive
}

// sparesEntrusted reports whether the unsent message has to wait. A process that ends
// during a send leaves the peer's region locked for good, with all that is in it. So
// until the peer has taken what a Close relied on, only another Close may send.
func (e *Endpoint) sparesEntrusted() bool {
	if !e.entrusted || e.dropUnhurried() || e.closing.Len() > 0 {
		return false
	}
	if !e.raw.Flushed() {
		e.slot.Retry()
		return true
	}
	e.entrusted = e.outbound.Overdrawn() // A poll takes no message that has no receive yet.
	return false
}

// noteFrame follows each frame of l's that has been composed.
func (l *Link) noteFrame(h wire.FrameHeader, payload bool) {
	e := l.e
	if payload {
		l.lastPayload = l.last
	}
	if (payload || l.received > 0) && e.timingDue() {
		e.askAck = true
	}
	hostVouches := e.inbound.Overdraft && e.direct
	if payload && !hostVouches && e.askAt == progress.Never {
		e.askAt = progress.Coarse(e.shard.Now(), ackDelay)
		e.slot.Schedule(e.askAt)
	}
	if h.Last() {
		e.closing.Push(ackWaiter{l.id, l.last})
	}
}

// askLate runs at askAt.
func (e *Endpoint) askLate() {
	e.askAt = progress.Never
	if e.lastFramed > max(e.outbound.Acked(), e.ackAsked) {
		e.askAck = true
		e.slot.MarkDirty()
	}
}

// Drain implements [progress.Member]. Messages that the peer has sent beyond its credit
// may be waiting for receives.
func (e *Endpoint) Drain() bool {
	if len(e.links) == 0 || e.discarding {
		return false
	}
	if e.inbound.Overdraft && e.drained < wire.MaxOverdraft+e.provider.Spec.Depth {
		e.replenish()
	}
	return true
}
