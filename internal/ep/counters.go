package ep

import "time"

// Counters are one shard's totals, or the process's.
type Counters struct {
	Links                          int64 // open now
	BytesRead, BytesWritten        int64
	MessagesSent, MessagesReceived int64
	Completions, Calls             int64
	Spins, Sleeps, Wakeups         int64
	Blocked                        time.Duration
	BuffersInUse, BuffersFree      int64 // now
}

func (c *Counters) add(d *Counters) {
	c.Links += d.Links
	c.BytesRead += d.BytesRead
	c.BytesWritten += d.BytesWritten
	c.MessagesSent += d.MessagesSent
	c.MessagesReceived += d.MessagesReceived
	c.Completions += d.Completions
	c.Calls += d.Calls
	c.Spins += d.Spins
	c.Sleeps += d.Sleeps
	c.Wakeups += d.Wakeups
	c.Blocked += d.Blocked
}

// ReadCounters adds up all shards, those that have closed too.
func ReadCounters() Counters {
	census.Lock()
	total := census.past
	shards := make([]*shard, 0, len(census.shards))
	for s := range census.shards {
		shards = append(shards, s)
	}
	census.Unlock()

	for _, s := range shards {
		s.mu.Lock()
		total.add(&s.counters)
		inUse, free := s.pool.Count()
		s.mu.Unlock()
		total.BuffersInUse += int64(inUse)
		total.BuffersFree += int64(free)
	}
	return total
}
