package ep

import (
	"slices"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// These methods connect an endpoint's two pools to its peer, its links and its timer.

// Credit returns each stream's share of the peer's pool, and what is left of that.
func (l *Link) Credit() (share, credit int) { return l.e.sendPool.share, l.e.sendPool.credit }

// AwaitCredit has [Stream.Granted] called when either may have risen.
func (l *Link) AwaitCredit() {
	if !l.awaitsCredit && !l.closed {
		l.awaitsCredit = true
		l.e.awaitingCredit = append(l.e.awaitingCredit, l)
	}
}

// refill gives the peer what credit the memory allows.
func (e *Endpoint) refill(inUse bool) {
	if e.state != open || e.packer.steps.Len() >= wire.MaxSteps {
		return
	}
	if grant, ok := e.receivePool.refill(&e.Shard().Budget().Buffered, len(e.links), inUse); ok {
		e.SendStep(0, grant)
	}
	if e.receivePool.pinched { // Nothing says when other endpoints free their memory.
		e.refillTimer.Within(ReviewPeriod)
	}
}

// drawOnPool counts a stream's frame, whether or not its link is still there.
func (e *Endpoint) drawOnPool(h wire.FrameHeader, payload int) error {
	if h.Flags&wire.FlagPooled != 0 {
		if err := e.receivePool.draw(uint64(payload)); err != nil {
			return err
		}
	}
	blocked := h.Flags&wire.FlagBlocked != 0
	if blocked {
		e.receivePool.pinch()
	}
	if low := e.receivePool.low(); low || blocked {
		e.refill(low || e.receivePool.spent())
	}
	return nil
}

func (e *Endpoint) onPoolStep(s wire.Step) error {
	if s.Kind == wire.StepReturn {
		err := e.receivePool.draw(s.Value)
		e.refill(false)
		return err
	}
	eased, err := e.sendPool.add(s)
	if e.returnTimer.Stop(); s.Kind == wire.StepLoan {
		e.returnTimer.Within(ReviewPeriod)
	}
	if eased {
		e.awaitingCredit = slices.DeleteFunc(e.awaitingCredit, func(l *Link) bool {
			l.awaitsCredit = l.stream.Granted()
			return !l.awaitsCredit
		})
	}
	return err
}

// returnLoan follows a loan that has not been used fast enough to need another.
func (e *Endpoint) returnLoan() {
	if n := e.sendPool.surplus(); n > 0 {
		e.SendStep(0, wire.Step{Kind: wire.StepReturn, Value: uint64(n)})
	}
}
