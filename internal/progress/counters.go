package progress

// A Counter is one of the totals that a shard keeps for itself and its members.
type Counter int

// Links, blockedWrites, BuffersInUse and BuffersFree describe the present. The others only grow.
const (
	Links Counter = iota
	BytesRead
	BytesWritten
	// These two are the parts of those that went by a control socket.
	SocketBytesRead
	SocketBytesWritten
	// FabricBytesWritten is the rest of BytesWritten. It is worked out as the counters are read.
	FabricBytesWritten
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
		s.set.countLate(s.place(), c, n)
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
	s.Count(blockedWrites, 1)
	s.Count(BlockedNanoseconds, -int64(now))
}

// NoteUnblocked follows each NoteBlocked, on any shard of the provider.
func (s *Shard) NoteUnblocked(now Time) {
	s.Count(blockedWrites, -1)
	s.Count(BlockedNanoseconds, int64(now))
}

// A Place is a provider, and its device if it has any.
type Place struct{ Provider, Device string }

func (s *Shard) place() Place { return Place{s.provider.Name, s.device} }

// addTo adds the shard's counters to those of its place. It needs the lock.
func (s *Shard) addTo(totals map[Place]Counters) {
	total := totals[s.place()]
	total.Add(s.counters)
	inUse, free := s.pool.Count()
	total[BuffersInUse] += int64(inUse)
	total[BuffersFree] += int64(free)
	totals[s.place()] = total
}
