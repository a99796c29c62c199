package progress

import (
	"maps"
	"slices"
	"sync"
)

// A Counter is one of the totals that a shard keeps for itself and its members.
type Counter int

// Links, blockedWrites, BuffersInUse and BuffersFree describe the present. The others only grow.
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
	blockedWrites
	BuffersInUse
	BuffersFree

	numCounters
)

// Counters holds a value for each Counter.
type Counters [numCounters]int64

// Add adds d to c.
func (c *Counters) Add(d Counters) {
	for i, n := range d {
		c[i] += n
	}
}

// Count adds n to a counter. The lock must be held.
func (s *Shard) Count(c Counter, n int64) {
	if s.closed {
		s.countLate(c, n)
		return
	}
	s.counters[c] += n
}

// countLate serves the streams that outlive their shard, with bytes yet to be read.
func (s *Shard) countLate(c Counter, n int64) {
	running.Lock()
	defer running.Unlock()
	past := running.past[s.provider.Name]
	past[c] += n
	running.past[s.provider.Name] = past
}

// NoteBlocked and NoteUnblocked count the time between them, while it passes.
func (s *Shard) NoteBlocked(now Time) {
	s.counters[blockedWrites]++
	s.counters[BlockedNanoseconds] -= int64(now)
}

// NoteUnblocked follows each NoteBlocked.
func (s *Shard) NoteUnblocked(now Time) {
	s.counters[blockedWrites]--
	s.counters[BlockedNanoseconds] += int64(now)
}

// addTo adds the shard's counters to its provider's. It needs the lock.
func (s *Shard) addTo(totals map[string]Counters) {
	total := totals[s.provider.Name]
	total.Add(s.counters)
	total[BlockedNanoseconds] += s.counters[blockedWrites] * int64(s.clock())
	totals[s.provider.Name] = total
}

// running lists every shard for ReadCounters.
var running struct {
	sync.Mutex
	shards map[*Shard]struct{}
	past   map[string]Counters // of the shards that have closed
}

func addRunning(s *Shard) {
	running.Lock()
	defer running.Unlock()
	if running.shards == nil {
		running.shards, running.past = make(map[*Shard]struct{}), make(map[string]Counters)
	}
	running.shards[s] = struct{}{}
}

// removeRunning needs the shard's lock.
func removeRunning(s *Shard) {
	running.Lock()
	defer running.Unlock()
	s.addTo(running.past)
	delete(running.shards, s)
}

func runningShards() []*Shard {
	running.Lock()
	defer running.Unlock()
	return slices.Collect(maps.Keys(running.shards))
}

// ReadCounters adds up the shards of each provider, those that have closed too.
func ReadCounters() map[string]Counters {
	totals := make(map[string]Counters)
	running.Lock()
	maps.Copy(totals, running.past)
	shards := slices.Collect(maps.Keys(running.shards))
	running.Unlock()

	for _, s := range shards {
		s.Lock()
		s.addTo(totals)
		inUse, free := s.pool.Count()
		s.release()
		total := totals[s.provider.Name]
		total[BuffersInUse] += int64(inUse)
		total[BuffersFree] += int64(free)
		totals[s.provider.Name] = total
	}
	return totals
}
