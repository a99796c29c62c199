package ofilane

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// prober spares the transport the questions that thousands of links may have at once.
type prober struct {
	// answered is the last sign of life from the peer's process, and heard from it or its host.
	answered, heard progress.Time

	probedAt progress.Time

	ackedBytes uint64 // what the transport said at ackedAt
	ackedAt    progress.Time
}

// acknowledged returns the bytes that the peer's kernel had a moment ago, or else 0.
func (l *Lane) acknowledged() uint64 {
	if now := l.shard.Now(); now-l.ackedAt >= askEvery {
		l.ackedBytes, l.ackedAt = l.raw.Acknowledged(), now
	}
	return l.ackedBytes
}

// Probe implements [ep.Lane]. It asks the peer's process for an answer and, if the last probe got none,
// asks the transport too: a paused process cannot answer, but its kernel or
// its adapter can.
func (l *Lane) Probe() {
	l.slot.MarkDirty()
	if l.ackAsked <= l.outbound.Acked() && !l.askAck {
		l.askAck = true
		return
	}
	now := l.shard.Now()
	if now-l.probedAt < askEvery {
		return
	}
	l.probedAt = now
	if l.provider.Spec.RDMAProbes && now-l.heard >= rdmaProbeSilence {
		l.rdmaProbeDue = true
	}
	// The kernel counts in ticks: the same answer must not look ever newer.
	const tick = 20 * time.Millisecond
	if silence, ok := l.raw.Silence(); ok && now-silence > l.heard+tick {
		l.heard = now - silence
	}
}

// postRDMAProbe needs no credit, since it uses none of the peer's receives.
func (l *Lane) postRDMAProbe() {
	if l.sends.Len() == l.provider.Spec.Depth || l.unsent.buf != nil || l.receives.Len() == 0 {
		return
	}
	// It moves no bytes, so any registered buffer will do.
	buf := l.receives.At(0).buf
	if !l.notePost(l.raw.Probe(ofi.Post{Op: l.nextSendOp(), Buf: buf.Bytes, Desc: buf.Desc})) {
		return
	}
	l.sends.Push(operation{})
	l.rdmaProbeDue, l.rdmaProbeOut = false, true
}
