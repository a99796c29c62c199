package stream

import "time"

// DefaultSpin is the default of Config.Spin.
const DefaultSpin = 500 * time.Microsecond

// These are the other defaults of Config.
const (
	defaultKeepAlive   = 15 * time.Second
	defaultReadBuffer  = 4 << 20
	defaultWriteBuffer = 256 << 10
)

const (
	// sendTimeout is how long sends may go unacknowledged when keepalive is off.
	sendTimeout = 2 * time.Minute
	// closeTimeout is how long a closed stream goes on trying to deliver without progress.
	closeTimeout = 30 * time.Second
)

const (
	// A stream keeps up to maxLoaned bytes of receive buffers, so that a reader
	// that keeps up copies straight from them. A slow one's bytes spill to
	// ordinary memory: at once beyond that, and all of them after loanPeriod.
	maxLoaned  = 4 << 20
	loanPeriod = 250 * time.Millisecond

	// reviewPeriod is how long a window stands unused before a process that is
	// short of memory takes it back.
	reviewPeriod = 100 * time.Millisecond

	// spillStep is how much of that is copied in one hold of the lock.
	spillStep = 64 << 10

	// largestWindow bounds what SetReadBuffer asks for.
	largestWindow = 1 << 30

	// leastLent is the least buffer that WriteFunc lends, unless less is asked for.
	leastLent = 64 << 10

	// chunkSize is the unit of ordinary memory for bytes that wait. A queue that
	// holds less takes small chunks, and is not charged for the first.
	chunkSize, smallChunk = 16 << 10, 4 << 10
	// unlockedCopy is the least copy that is worth releasing the lock for.
	unlockedCopy = 16 << 10
)

// A lone write goes out at once, and so do the first few of a burst. From
// then on short writes gather until the peer acknowledges the last frame, so
// they are held for a round trip at most, and by no timer.
const (
	burstFrames = 4
	burstGap    = 50 * time.Microsecond // a longer pause ends a burst
	shortWrite  = 32 << 10
	maxHeld     = 256 << 10 // this much goes out regardless
)

const (
	// probes is how many may go unanswered, as in package net.
	probes = 9
	// minProbes is how many it takes to ask the peer's process, then its host, and to hear back.
	minProbes = 4
	// minSilence leaves a kernel, which probes once a second at most, the
	// time to vouch for a paused peer.
	minSilence = 2 * time.Second
	// minInterval keeps a tiny KeepAlive from becoming a busy loop.
	minInterval = 10 * time.Millisecond
	// maxInterval keeps a huge one from overflowing the clock.
	maxInterval = 1 << 60
)

const (
	// closePatience is how long Close waits without progress.
	closePatience = time.Second
	// If that would lose bytes which Write has taken, Close waits up to busyPatience
	// while the peer's host has answered within hostPatience. A kernel probes once a second.
	busyPatience, hostPatience = 10 * time.Second, 1400 * time.Millisecond
	// It looks for progress after firstLook, and then ever less often.
	firstLook, lastLook = time.Millisecond, closePatience / 8

	// A run is the Close calls that follow a stalled one with no longer pause
	// than runGap, for runLength at most.
	runGap    = 100 * time.Millisecond
	runLength = time.Second
)
