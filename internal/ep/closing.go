package ep

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// A program may exit as soon as Close returns. So a closing link has to get its
// frames to where they no longer depend on this process, and the peer's
// process may be too busy to help.

// Hurry is Flush for a closing link, which has waited for so long without progress.
// From now on its frames may go beyond credit, where the lane allows that.
func (l *Link) Hurry(waited time.Duration) {
	e, lane := l.e, l.e.lane.Status()
	// An overdraft takes many small messages, so much data waits for a peer that is just slow.
	worthIt := l.pending() <= shortFrame || lane.Overdrawn || waited >= creditPatience
	if lane.MayOverdraw && worthIt && !l.hurried && l.pending() > 0 {
		l.hurried = true
		e.HasHurried() // It drops those that are done, which an endpoint with credit would never look at.
		e.hurried.Push(l)
	}
	l.Ready()
	e.shard.Flush()
	if !l.closed && (l.queued || e.closing.Len() > 0) { // The send is often done already.
		e.shard.Poll()
	}
}

// HasHurried reports whether a hurried link has something to send.
func (e *Endpoint) HasHurried() bool {
	for e.hurried.Len() > 0 && (*e.hurried.At(0)).pending() == 0 {
		e.hurried.Pop().hurried = false
	}
	return e.hurried.Len() > 0
}

// PackHurried is Pack for a message that has no credit. It takes only what
// hurried links need: the steps, which their frames must not overtake, and those frames.
func (e *Endpoint) PackHurried(message uint64, body []byte) int {
	e.lastFramed = message
	n := e.packSteps(body)
	for e.roomForFrame(body[n:]) && e.HasHurried() {
		n += e.fillFrame(body[n:], *e.hurried.At(0))
	}
	return n
}

// Delivered reports whether Close may return, having waited for so long without
// progress. That is when the link's frames reach the peer even if this process exits.
//
// A last frame without payload is not worth a wait for the peer's process. If
// that is stuck, an exit turns the peer's EOF into a reset.
func (l *Link) Delivered(waited time.Duration) bool {
	e := l.e
	bare := l.pending() <= wire.FrameHeaderLen && l.lastPayload <= e.lane.Status().Safe
	if l.pending() == 0 && e.lane.Delivered(l.last, bare) {
		return true
	}
	if bare && waited >= finPatience {
		e.impatientUntil = e.shard.Now() + finGap
	}
	return bare && e.shard.Now() < e.impatientUntil
}
