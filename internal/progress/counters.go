package progress

import (
	"maps"
	"slices"
	"sync"
)

// A Counter is one of the totals that a shard keeps for itself and its members.
type Counter int

// Links, BuffersInUse and BuffersFree describe the present. The others only grow.
const (
	Links Counter = iota
	BytesRead
	BytesWritten
	BytesCopied
	MessagesSent
	MessagesReceived
	Completions
	Calls
	Spins
	Sleeps
	Wakeups
	BlockedNanoseconds
	BuffersInUse
	BuffersFree

	numCounters
)

// Counters holds a value for each Counter.
type Counters [numCounters]int64

func (c *Counters) add(d *Counters) {
	for i, n := range d {
		c[i] += n
	}
}

// Count adds n to a counter. The lock must be held.
func (s *Shard) Count(c Counter, n int64) { s.counters[c] += n }

// running lists every shard for ReadCounters.
var running struct {
	sync.Mutex
	shards map[*Shard]struct{}
	past   Counters // of the shards that have closed
}

func addRunning(s *Shard) {
	running.Lock()
	defer running.Unlock()
	if running.shards == nil {
		running.shards = make(map[*Shard]struct{})
	}
	running.shards[s] = struct{}{}
}

// removeRunning needs the shard's lock.
func removeRunning(s *Shard) {
	running.Lock()
	defer running.Unlock()
	running.past.add(&s.counters)
	delete(running.shards, s)
}

func runningShards() []*Shard {
	running.Lock()
	defer running.Unlock()
	return slices.Collect(maps.Keys(running.shards))
}

// ReadCounters adds up all shards, those that have closed too.
func ReadCounters() Counters {
	running.Lock()
	total := running.past
	shards := slices.Collect(maps.Keys(running.shards))
	running.Unlock()

	for _, s := range shards {
		s.Lock()
		total.add(&s.counters)
		inUse, free := s.pool.Count()
		s.release()
		total[BuffersInUse] += int64(inUse)
		total[BuffersFree] += int64(free)
	}
	return total
}
