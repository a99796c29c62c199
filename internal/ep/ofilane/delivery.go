package ofilane

import "github.com/fabricnet/fabricnet/internal/progress"

// delivery knows when messages no longer depend on this process, which Close has to wait for.
type delivery struct {
	// direct is set if no proxy is in the way, which might drop bytes that it has
	// taken when this process exits.
	direct bool
	// dispatched is the count of messages up to the last that the provider has reported as sent.
	// flushed counts those that a kernel is known to have sent too.
	dispatched, flushed uint64
	// askAt is when to ask the peer to acknowledge the payloads so far, or Never. Where
	// its host cannot vouch for them, a later Close would otherwise have to wait for that.
	askAt progress.Time
}

// Delivered implements [ep.Lane]. For a bare FIN it takes the provider's word, however little that says.
func (l *Lane) Delivered(upTo uint64, bare bool) bool {
	switch {
	case upTo <= l.outbound.Acked():
		return true
	case upTo > l.dispatched || l.raw == nil:
		return false
	case l.provider.Spec.KernelSockets && l.direct:
		l.shard.PollSoon()
		if l.raw.Flushed() {
			l.flushed = l.dispatched
		}
		return upTo <= l.flushed
	}
	return bare || l.shard.Domain().Traits().SendsArrive
}

// notePayload follows each message that has been composed with one.
func (l *Lane) notePayload() {
	hostVouches := l.inbound.Overdraft && l.direct
	if !hostVouches && l.askAt == progress.Never {
		l.askAt = progress.Coarse(l.shard.Now(), ackDelay)
		l.slot.Schedule(l.askAt)
	}
}

// askLate runs at askAt.
func (l *Lane) askLate() {
	l.askAt = progress.Never
	if l.lastFramed > max(l.outbound.Acked(), l.ackAsked) {
		l.askAck = true
		l.slot.MarkDirty()
	}
}
