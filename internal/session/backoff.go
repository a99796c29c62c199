package session

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

const (
	// The pause before a round grows by half with each, up to longestPause. It starts over only after
	// steadyTime without one, so a link that flaps is tried no more often than one that stays down.
	firstPause, longestPause = 50 * time.Millisecond, 10 * time.Second
	steadyTime               = 2 * longestPause
)

// A backoff spaces out a rescuer's rounds. It reads no clock.
type backoff struct {
	next    time.Duration
	endedAt progress.Time
}

// pause returns the most time until the next round.
func (b *backoff) pause(now progress.Time) time.Duration {
	if now-b.endedAt > steadyTime {
		b.next = 0
	}
	return max(b.next, firstPause)
}

// begin counts a round, and returns how long it waits for a path that is silent.
func (b *backoff) begin(now progress.Time) (patience time.Duration) {
	b.next, b.endedAt = min(max(b.next, firstPause)*3/2, longestPause), now
	return min(pathPatience+b.next, wire.HandshakeTimeout)
}

func (b *backoff) end(now progress.Time) { b.endedAt = now }
