package ofilane

import (
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// sendOnFabric posts messages until none is due or one has to wait. Credit can come
// back as fast as it is used, so after MaxInFlight bytes it lets others have a turn.
func (l *Lane) sendOnFabric() {
	for turn := 0; l.endpoint.IsOpen() && !l.broken; {
		if turn >= l.provider.MaxInFlight {
			l.slot.MarkDirty()
			return
		}
		if l.ring.unposted.Buf == nil && !l.compose() {
			return
		}
		turn += l.ring.unposted.len
		if !l.notePost(l.post(l.ring.unposted)) {
			return
		}
	}
}

// post hands a message to the provider. An adapter injects none: its failure would go unreported, and so would its arrival.
func (l *Lane) post(m message) (err error) {
	l.shard.Count(progress.Calls, 1)
	inject := m.len <= l.traits.Inject && l.injected < injectRun && !l.provider.HidesPostErrors
	if inject {
		err = l.raw.Inject(m.bytes())
	} else {
		err = l.raw.Send(ofi.Post{Op: l.sendOp(l.ring.completed + uint64(l.ring.sends.Len())), Buf: m.bytes(), Desc: m.Desc})
	}
	if err != nil {
		return err
	}
	if l.injected++; !inject {
		l.injected = 0
	}
	l.ring.notePosted(inject)
	l.shard.Count(progress.MessagesSent, 1)
	if l.provider.PollAfterSend && (!inject || !l.askFlushed()) {
		l.shard.PollSoon()
	}
	return nil
}

// notePost deals with the result of a call that posts an operation, and reports whether it has succeeded.
//
// Where the provider hides an adapter's errors, a refusal with no send outstanding is not for
// want of room. Retrying it for ever would keep a processor busy.
func (l *Lane) notePost(err error) bool {
	switch {
	case err == nil:
		l.refusedAt = 0
		return true
	case err != ofi.ErrAgain: //nolint:errorlint // It is never wrapped.
		l.breakOff(brokenBy(err))
		return false
	case !l.provider.HidesPostErrors || l.ring.sends.Len() > 0:
	case l.refusedAt == 0:
		l.refusedAt = l.shard.Now()
	case l.shard.Now()-l.refusedAt >= refusalLimit:
		l.breakOff(&ep.FabricError{Err: errPostRefused})
		return false
	}
	l.slot.Retry()
	return false
}

// onSend takes the completion of the i'th send in the ring.
func (l *Lane) onSend(i int, c ofi.Completion) {
	if c.Code != 0 {
		l.breakOff(l.failure("fi_send", c))
		return
	}
	if position := l.ring.complete(i); l.traits.SendsArrive {
		l.land(position)
	}
	l.ring.acknowledge(l.outbound.Acked())
	l.slot.MarkDirty()
}
