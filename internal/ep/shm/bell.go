package shm

// discardEvery is how many sleeps may leave their byte in the socket, which has room for hundreds.
// Reading a byte wakes the peer's poller, to say that it can write, so a read each time would cost it a wake-up.
const discardEvery = 32

// A bell lets each end sleep until the other has news for it. A sleeper says so in its
// control, and its peer then writes one byte to the socket.
type bell struct {
	socket     Socket
	mine, peer *control

	sleeps    uint64 // that this end has begun
	discarded uint64 // what sleeps was when the socket was last emptied
	rung      uint64 // the last of the peer's sleeps that this end has ended
}

// ring follows the publishing of news.
func (b *bell) ring() {
	if sleep := b.peer.asleep.Load(); sleep != 0 && sleep != b.rung {
		b.rung = sleep
		b.socket.Ring()
	}
}

// arm begins a sleep. The caller must then look for news, which may have come just before.
func (b *bell) arm() {
	b.sleeps++
	b.mine.asleep.Store(b.sleeps)
}

func (b *bell) disarm() { b.mine.asleep.Store(0) }

// hungUp follows each wake-up, and reports whether the peer has gone.
func (b *bell) hungUp() bool {
	if b.sleeps-b.discarded >= discardEvery {
		b.discarded = b.sleeps
		b.socket.Discard()
	}
	return b.socket.HungUp()
}
