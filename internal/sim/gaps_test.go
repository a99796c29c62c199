package sim_test

import (
	"errors"
	"net/netip"
	"time"

	"github.com/fabricnet/fabricnet"
)

// The gaps are where the library is known to fall short of TCP, as docs/differences.md
// says. Each is an excuse that the model accepts, until the library no longer needs it.

// gapInDialing: a full backlog or a want of memory refuses a dial, where Linux lets it wait.
// A completion queue that has failed while it was unused fails the dial that finds that out.
func (m *model) gapInDialing(d *dial, server *process) bool {
	return server.backlog != 0 && errors.Is(d.err, fabricnet.ErrBacklogFull) || errors.Is(d.err, fabricnet.ErrMemoryLimit) ||
		len(m.faults([]netip.Addr{d.process.Addr, server.Addr}, span{0, d.to}, queueFailed)) > 0
}

// gapInClosing: Close waits until the data is with the peer.
// That takes many round trips where either end has few buffers.
func (c connection) gapInClosing() bool {
	return c.end.process.MemoryLimit != 0 || c.peer != nil && c.peer.process.MemoryLimit != 0
}

// gapInWindows: a process that is short of memory promises its peers little room, and has few buffers to move data in.
func (c connection) gapInWindows() bool {
	return c.end.process.MemoryLimit+c.peer.process.MemoryLimit != 0
}

// unreadAllowance is how much can be written to a peer that is not reading. Linux takes 4 MiB.
func (c connection) unreadAllowance() int64 {
	if c.end.id.provider == "kernel" {
		return int64(c.physics.SocketBuffer)
	}
	return 256 << 10
}

// gapInExiting: a process that ends takes with it what it has not sent, and its peer reads a reset.
func (c connection) gapInExiting(read *call) bool {
	peer := c.peer
	death := c.deathOf(peer.process)
	if death > read.to {
		return false
	}
	if peer.id.provider == "shm" && !c.gapInClosing() && len(c.faults(c.machines(), span{0, death}, short)) == 0 {
		return peer.closing.to >= death // The ring had room to grow.
	}
	// After Close has returned in a healthy world, only the FIN may be lost.
	return peer.closing.to >= death || c.slowed(span{c.life(0).from, death - 1}) || read.offset == peer.sent
}

// gapInLasting: a connection ends with its endpoint, and data is given up on a while after Close.
func (c connection) gapInLasting(call *call) bool {
	life := c.life(call.to)
	cuts := longest(c.faults(c.machines(), life, cut))
	if limit := c.physics.RetryLimit; c.end.id.provider == "verbs" && limit != 0 && cuts >= limit-recovery {
		return true
	}
	if len(c.faults(c.machines(), span{0, call.to}, queueFailed)) > 0 {
		return true
	}
	const closeTimeout = 30 * time.Second
	return c.peer.closing.from <= call.to && longest(c.faults(c.machines(), life, cut, paused)) >= closeTimeout-recovery
}
