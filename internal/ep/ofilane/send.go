package ofilane

import (
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// sender is an endpoint's send ring and its credit. Counts are from the start.
type sender struct {
	parcelWanted int // the size that BorrowParcel last lacked, or 0

	outbound wire.SendCredit
	ranDry   bool   // A frame has waited for credit since the last message.
	askAck   bool   // The next message asks for an answer.
	ackAsked uint64 // the number of the last one that did

	unsent     operation            // a message that is composed, and could not be posted yet
	sends      ring.Ring[operation] // They are posted, oldest first. One without a buffer is an RDMA probe.
	spareSends []*ring.Buf
	completed  uint64 // sends that have left the ring
	inFlight   int    // bytes in sends
	injected   int    // messages since the last of sends

	// lastFramed is the count of messages up to the last one with frames. framedBytes
	// bounds what a socket had been given by then, and wireBytes by now.
	lastFramed, framedBytes, wireBytes uint64

	rdmaProbeDue, rdmaProbeOut bool

	// refusedAt is when the provider began to refuse operations that it has room for, or zero.
	refusedAt progress.Time
}

// AskAck implements [ep.Lane].
func (l *Lane) AskAck() { l.askAck = true }

// Flush implements [progress.Member]. It reposts receives, and sends what
// credit and buffers allow.
func (l *Lane) Flush() {
	// Reposting a single receive can wait until the reply to it has gone.
	if l.receives.Len() < l.depth-1 {
		l.replenish()
	}
	sent := l.outbound.Sent()
	l.sendAll()
	if l.outbound.Sent() > sent && l.endpoint.IsOpen() {
		l.replenish()
	}
	l.stockParcel()
	if l.rdmaProbeDue && !l.rdmaProbeOut && l.endpoint.IsOpen() {
		l.postRDMAProbe()
	}
	l.slot.SetAwaiting(l.endpoint.Awaiting() || l.sends.Len() > 0)
}

// sendAll posts messages until none is due or one has to wait. Credit can come
// back as fast as it is used, so after MaxInFlight bytes it lets others have a turn.
func (l *Lane) sendAll() {
	for turnBytes := 0; l.endpoint.IsOpen(); {
		if turnBytes >= l.provider.MaxInFlight {
			l.slot.MarkDirty()
			return
		}
		if l.unsent.buf == nil {
			l.unsent = l.compose()
		}
		if l.unsent.buf == nil || !l.endpoint.IsOpen() { // Composing may have released the lock.
			return
		}
		if !l.notePost(l.post(l.unsent)) {
			return
		}
		turnBytes += l.unsent.len
		l.unsent = operation{}
	}
}

// post hands a message to the provider.
func (l *Lane) post(m operation) error {
	message := m.message()
	l.shard.Count(progress.Calls, 1)
	if l.mayInject(m) {
		if err := l.raw.Inject(message); err != nil {
			return err
		}
		l.injected++
		l.putBack(m, &l.spareSends)
	} else {
		if err := l.raw.Send(ofi.Post{Op: l.nextSendOp(), Buf: message, Desc: m.buf.Desc}); err != nil {
			return err
		}
		l.sends.Push(m)
		l.inFlight, l.injected = l.inFlight+m.len, 0
	}
	l.shard.Count(progress.MessagesSent, 1)
	if l.provider.PollAfterSend {
		l.shard.PollSoon()
	}
	return nil
}

// mayInject reports whether m can do without a completion.
func (l *Lane) mayInject(m operation) bool {
	run := injectRun
	if l.provider.HidesPostErrors { // Injected messages alone must not fill the queue: see notePost.
		run = l.provider.Spec.Depth - 1
	}
	return m.len <= l.maxInject && l.injected < run && !l.endpoint.EndsClosingLink(m.upTo)
}

func (l *Lane) nextSendOp() int { return l.sendOp(l.completed + uint64(l.sends.Len())) }

// notePost deals with the result of a call that posts an operation, and reports whether it has succeeded.
//
// Where the provider hides an adapter's errors, a refusal with no send outstanding is not for
// want of room. Retrying it for ever would hang the endpoint's connections.
func (l *Lane) notePost(err error) bool {
	switch {
	case err == nil:
		l.refusedAt = 0
		return true
	case err != ofi.ErrAgain: //nolint:errorlint // It is never wrapped.
		l.endpoint.End(brokenBy(err))
		return false
	case !l.provider.HidesPostErrors || l.sends.Len() > 0:
	case l.refusedAt == 0:
		l.refusedAt = l.shard.Now()
	case l.shard.Now()-l.refusedAt >= refusalLimit:
		l.endpoint.End(&ep.FabricError{Err: errPostRefused})
		return false
	}
	l.slot.Retry()
	return false
}

// onSend takes the completion of the i'th send in the ring.
func (l *Lane) onSend(i int, c ofi.Completion) {
	if c.Code != 0 {
		l.endpoint.End(l.failure("fi_send", c))
		return
	}
	l.sends.At(i).done = true
	for l.sends.Len() > 0 && l.sends.At(0).done {
		m := l.sends.Pop()
		l.completed++
		if m.buf == nil {
			l.heard, l.rdmaProbeOut = l.shard.PolledAt(), false
			continue
		}
		l.inFlight -= m.len
		l.putBack(m, &l.spareSends)
		l.dispatched = m.upTo
		l.endpoint.NoteDispatched(m.upTo)
	}
	l.slot.MarkDirty()
}
