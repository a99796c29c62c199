package stream

import "time"

// DefaultSpin is the default of Config.Spin.
const DefaultSpin = 200 * time.Microsecond

// These are the other defaults of Config.
const (
	defaultKeepAlive = 15 * time.Second
	// A window opens again by the fifth, so 4 MiB can always be written to a peer that is not reading.
	defaultWindow      = 5 << 20
	defaultWriteBuffer = 256 << 10
)

const (
	// leastWindow is the least that ReadBuffer sets. No kernel holds the rest of a write, and programs count on some room.
	leastWindow = 384 << 10

	// A stream keeps up to maxLoaned bytes of receive buffers, so that a reader
	// that keeps up copies straight from them. A slow one's bytes move to
	// ordinary memory: at once beyond that, and all of them after loanPeriod.
	// A writer that is stuck keeps a buffer for no longer.
	maxLoaned  = 4 << 20
	loanPeriod = 250 * time.Millisecond

	// evictStep is how much of that is copied in one hold of the lock.
	evictStep = 64 << 10

	// leastLent is the least buffer that WriteFunc lends, unless less is asked for.
	leastLent = 64 << 10

	// chunkSize is the unit of ordinary memory for bytes that wait. A queue that holds less takes small chunks.
	chunkSize, smallChunk = 16 << 10, 4 << 10
	// unlockedCopy is the least copy that is worth releasing the lock for.
	unlockedCopy = 16 << 10
	// lockedCopy is the most that a write offers at once without a parcel.
	lockedCopy = 64 << 10

	// closePatience is how long Close waits for a lane on which nothing moves. That has no
	// control socket, or the network is down with more on its way than one holds.
	closePatience = 10 * time.Second
)
