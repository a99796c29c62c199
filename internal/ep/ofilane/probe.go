package ofilane

import "time"

// Probe implements [ep.Lane]. It asks the peer's process for an answer and, if the last probe
// got none, asks the kernel too: a paused process cannot answer, but its host can.
func (l *Lane) Probe() {
	if l.ackAsked <= l.outbound.Acked() && !l.owes.askAck {
		if l.course.way != byFabric {
			l.sockets.written.out.Check()
		}
		l.owes.askAck = true
		l.slot.MarkDirty()
		return
	}
	now := l.shard.Now()
	if now-l.probedAt < askEvery { // Thousands of links may ask at once.
		return
	}
	l.probedAt = now
	ask := l.raw.Silence
	if l.sockets != nil {
		ask = l.sockets.silence
	}
	// The kernel counts in ticks: the same answer must not look ever newer.
	const tick = 20 * time.Millisecond
	if silence, ok := ask(); ok && now-silence > l.heard+tick {
		l.heard = now - silence
	}
}
