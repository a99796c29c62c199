package ep

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// prober spares the transport the questions that thousands of links may have at once.
type prober struct {
	probedAt progress.Time

	ackedBytes uint64 // what the transport said at ackedAt
	ackedAt    progress.Time
}

// acknowledged returns the bytes that the peer's kernel had a moment ago, or else 0.
func (e *Endpoint) acknowledged() uint64 {
	if now := e.shard.Now(); now-e.ackedAt >= askEvery {
		e.ackedBytes, e.ackedAt = e.raw.Acknowledged(), now
	}
	return e.ackedBytes
}

// probe asks the peer's process for an answer and, if the last probe got none,
// asks the transport too: a paused process cannot answer, but its kernel or
// its adapter can.
func (e *Endpoint) probe() {
	e.slot.MarkDirty()
	if e.ackAsked <= e.outbound.Acked() && !e.askAck {
		e.askAck = true
		return
	}
	now := e.shard.Now()
	if now-e.probedAt < askEvery {
		return
	}
	e.probedAt = now
	if e.provider.Spec.RDMAProbes && now-e.heard >= rdmaProbeSilence {
		e.rdmaProbeDue = true
	}
	// The kernel counts in ticks: the same answer must not look ever newer.
	const tick = 20 * time.Millisecond
	if silence, ok := e.raw.Silence(); ok && now-silence > e.heard+tick {
		e.heard = now - silence
	}
}

// postRDMAProbe needs no credit, since it uses none of the peer's receives.
func (e *Endpoint) postRDMAProbe() {
	if e.sends.Len() == e.provider.Spec.Depth || e.unsent.buf != nil || e.receives.Len() == 0 {
		return
	}
	// It moves no bytes, so any registered buffer will do.
	buf := e.receives.At(0).buf
	if !e.notePost(e.raw.Probe(ofi.Post{Op: e.nextSendOp(), Buf: buf.Bytes, Desc: buf.Desc})) {
		return
	}
	e.sends.Push(operation{})
	e.rdmaProbeDue, e.rdmaProbeOut = false, true
}
