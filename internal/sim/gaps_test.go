package sim_test

import (
	"errors"
	"time"

	"github.com/fabricnet/fabricnet"
)

// The gaps are where the library is known to fall short of TCP, as docs/differences.md
// says. Each is an excuse that the model accepts, until the library no longer needs it.

// gapInDialing: a want of memory refuses a dial, where Linux lets it wait.
func gapInDialing(d *dial) bool { return errors.Is(d.err, fabricnet.ErrMemoryLimit) }

// gapInWindows: a process that is short of memory promises its peers little room, and has few buffers to move data in.
func (c connection) gapInWindows() bool {
	return c.end.process.MemoryLimit+c.peer.process.MemoryLimit != 0 || len(c.faults(c.machines(), c.life(forever), short)) > 0
}

// gapInExiting: where the reader cannot know that it has everything, a process that ends without
// closing gives it a reset and not EOF.
func (c connection) gapInExiting(read *call) bool {
	death := c.deathOf(c.peer.process)
	return death <= read.to && c.peer.id.provider != "shm" && (c.peer.finished >= death || c.gapInFlight(death))
}

// gapInFlight: a process that ends while the network is down loses what it has only just sent, or what its control socket has no room for.
func (c connection) gapInFlight(death time.Duration) bool {
	return len(c.faults(c.machines(), span{death - recovery, death + prompt}, cut)) > 0
}

// flightTime is how long before its end a process must have written, unless it has closed: an adapter forgets what is on its way.
func (c connection) flightTime() time.Duration {
	if c.end.id.provider != "verbs" {
		return 0
	}
	const mostInFlight = 2 << 20
	return 4*c.physics.Latency + mostInFlight*time.Microsecond/time.Duration(c.physics.Rate)
}
