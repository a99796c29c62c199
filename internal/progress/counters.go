package progress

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
	Spills
	BytesSpilled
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
		s.set.countLate(s.provider.Name, c, n)
		return
	}
	s.counters[c] += n
}

// countCall precedes a call on the shard's queues.
func (s *Shard) countCall() {
	if !s.provider.SharedMemory {
		s.counters[Calls]++
	}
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
	total[BlockedNanoseconds] += s.counters[blockedWrites] * int64(s.Now())
	totals[s.provider.Name] = total
}
