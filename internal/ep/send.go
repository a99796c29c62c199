package ep

import (
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// sender is an endpoint's send ring and its credit. Counts are from the start.
type sender struct {
	// Links with a frame pending are served in turn, and those with a short one
	// first, so that no request waits for other links' bulk data.
	short, long  ring.Ring[*Link]
	parcelWaits  bool // The last message went ahead of a parcel.
	parcelWanted int  // the size that BorrowParcel last lacked, or 0
	turnBytes    int  // what has been sent in this turn

	outbound   wire.SendCredit
	ranDry     bool   // A frame has waited for credit since the last message.
	askAck     bool   // The next message asks for an answer.
	ackAsked   uint64 // the number of the last one that did, plus one
	ackWaiters ring.Ring[ackWaiter]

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

// An ackWaiter is a link that waits for the peer to have upTo messages.
type ackWaiter struct {
	link uint32 // It is no pointer, so that a peer that never answers keeps no closed stream alive.
	upTo uint64
}

// notifyAcked tells the streams whose frames the peer now has.
func (e *Endpoint) notifyAcked() {
	for e.ackWaiters.Len() > 0 && e.ackWaiters.At(0).upTo <= e.outbound.Acked() {
		if l := e.links[e.ackWaiters.Pop().link]; l != nil {
			l.stream.Acked()
		}
	}
}

// Flush implements [progress.Member]. It reposts receives, and sends what
// credit and buffers allow.
func (e *Endpoint) Flush() {
	if e.state != open {
		return
	}
	// Reposting a single receive can wait until the reply to it has gone.
	if e.receives.Len() < e.depth-1 {
		e.replenish()
	}
	sent := e.outbound.Sent()
	e.sendAll()
	if e.outbound.Sent() > sent && e.state == open {
		e.replenish()
	}
	e.stockParcel()
	if e.rdmaProbeDue && !e.rdmaProbeOut && e.state == open {
		e.postRDMAProbe()
	}
	e.slot.SetAwaiting(e.hasFrames() || e.opening > 0 || e.ackWaiters.Len() > 0 || e.sends.Len() > 0 || e.inHandshake())
}

// sendAll posts messages until none is due or one has to wait. Credit can come
// back as fast as it is used, so after MaxInFlight bytes it lets others have a turn.
func (e *Endpoint) sendAll() {
	for e.turnBytes = 0; e.state == open; {
		if e.turnBytes >= e.provider.MaxInFlight {
			e.slot.MarkDirty()
			return
		}
		if e.unsent.buf == nil {
			e.unsent = e.compose()
		}
		if e.unsent.buf == nil || e.state != open { // Composing may have released the lock.
			return
		}
		if e.sparesEntrusted() {
			return
		}
		if !e.notePost(e.post(e.unsent)) {
			return
		}
		e.turnBytes += e.unsent.len
		e.unsent = operation{}
	}
}

// post hands a message to the provider.
func (e *Endpoint) post(m operation) error {
	message := m.message()
	e.shard.Count(progress.Calls, 1)
	if e.mayInject(m) {
		if err := e.raw.Inject(message); err != nil {
			return err
		}
		e.injected++
		e.putBack(m, &e.spareSends)
		if e.provider.InjectPushesBack {
			e.noteDispatched(m.upTo)
		}
	} else {
		if err := e.raw.Send(ofi.Post{Op: e.nextSendOp(), Buf: message, Desc: m.buf.Desc}); err != nil {
			return err
		}
		e.sends.Push(m)
		e.inFlight, e.injected = e.inFlight+m.len, 0
	}
	e.shard.Count(progress.MessagesSent, 1)
	if e.provider.PollAfterSend {
		e.shard.PollSoon()
	}
	return nil
}

// mayInject reports whether m can do without a completion.
func (e *Endpoint) mayInject(m operation) bool {
	run := injectRun
	if e.provider.HidesPostErrors { // Injected messages alone must not fill the queue: see notePost.
		run = e.provider.Spec.Depth - 1
	}
	mayQueue := e.injected < run && !e.endsClosingLink(m.upTo)
	return m.len <= e.maxInject && (e.provider.InjectPushesBack || mayQueue)
}

func (e *Endpoint) nextSendOp() int { return e.sendOp(e.completed + uint64(e.sends.Len())) }

// notePost deals with the result of a call that posts an operation, and reports whether it has succeeded.
//
// Where the provider hides an adapter's errors, a refusal with no send outstanding is not for
// want of room. Retrying it for ever would hang the endpoint's connections.
func (e *Endpoint) notePost(err error) bool {
	switch {
	case err == nil:
		e.refusedAt = 0
		return true
	case err != ofi.ErrAgain: //nolint:errorlint // It is never wrapped.
		e.End(brokenBy(err))
		return false
	case !e.provider.HidesPostErrors || e.sends.Len() > 0:
	case e.refusedAt == 0:
		e.refusedAt = e.shard.Now()
	case e.shard.Now()-e.refusedAt >= refusalLimit:
		e.End(&FabricError{errPostRefused})
		return false
	}
	e.slot.Retry()
	return false
}

// onSend takes the completion of the i'th send in the ring.
func (e *Endpoint) onSend(i int, c ofi.Completion) {
	if c.Code != 0 {
		e.End(e.failure("fi_send", c))
		return
	}
	e.sends.At(i).done = true
	for e.sends.Len() > 0 && e.sends.At(0).done {
		m := e.sends.Pop()
		e.completed++
		if m.buf == nil {
			e.heard, e.rdmaProbeOut = e.shard.PolledAt(), false
			continue
		}
		e.inFlight -= m.len
		e.putBack(m, &e.spareSends)
		e.noteDispatched(m.upTo)
	}
	e.slot.MarkDirty()
}
