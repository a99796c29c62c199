package fabricnet

import (
	"maps"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// Stats describes one connection. The kernel provider counts bytes only.
type Stats struct {
	BytesRead, BytesWritten        int64         // returned by Read and accepted by Write
	MessagesSent, MessagesReceived int64         // fabric messages that carried this connection's frames
	Blocked                        time.Duration // that Write has waited for credit
	SendWindow                     int           // bytes that the peer has room for now
	ReceiveWindow                  int           // most unread bytes that this end takes now
	Unread                         int           // bytes that wait for Read
	RingBytes                      int           // registered memory held, by an endpoint that other connections may share
}

// Stats returns the connection's counters. It stays valid after Close.
func (c *Conn) Stats() Stats {
	if !c.ok() {
		return Stats{}
	}
	return c.t.stats()
}

// Metrics describes all of the process's connections. Counts only grow,
// unless they say "now".
type Metrics struct {
	Connections                    int64         // open on fabrics now, or still closing
	BytesRead, BytesWritten        int64         // on every provider
	BytesCopied                    int64         // by fabricnet itself, on fabrics
	MessagesSent, MessagesReceived int64         // on fabrics, credit and probes included
	Completions                    int64         // read from completion queues
	Calls                          int64         // into libfabric to post, poll and prepare to sleep
	Blocked                        time.Duration // that writes have waited for credit
	Spins                          int64         // waits that ended while polling
	Sleeps                         int64         // waits that parked their goroutine
	Wakeups                        int64         // of the progress goroutines

	BuffersInUse, BuffersFree int64 // in the pools now
	RegisteredBytes           int64 // now
	BufferedBytes             int64 // set aside now for unread and unsent data
	MemoryLimit               int64 // see SetMemoryLimit
	PinnedLimit               int64 // the share of "ulimit -l" that providers which pin memory may use

	Fallbacks map[string]int64 // dials that passed over a provider, by its name
	Resets    map[string]int64 // connections that broke, by cause: peer, timeout, protocol or fabric
}

// ReadMetrics returns the process's counters. To publish them:
//
//	expvar.Publish("fabricnet", expvar.Func(func() any { return fabricnet.ReadMetrics() }))
func ReadMetrics() Metrics {
	c, mem := progress.ReadCounters(), ring.ReadUsage()
	return Metrics{
		Connections:      c[progress.Links],
		BytesRead:        c[progress.BytesRead] + kernelRead.Load(),
		BytesWritten:     c[progress.BytesWritten] + kernelWritten.Load(),
		BytesCopied:      c[progress.BytesCopied],
		MessagesSent:     c[progress.MessagesSent],
		MessagesReceived: c[progress.MessagesReceived],
		Completions:      c[progress.Completions],
		Calls:            c[progress.Calls],
		Blocked:          time.Duration(c[progress.BlockedNanoseconds]),
		Spins:            c[progress.Spins],
		Sleeps:           c[progress.Sleeps],
		Wakeups:          c[progress.Wakeups],
		BuffersInUse:     c[progress.BuffersInUse],
		BuffersFree:      c[progress.BuffersFree],
		RegisteredBytes:  mem.Registered,
		BufferedBytes:    ring.Windows.Used() + ring.Unsent.Used(),
		MemoryLimit:      mem.Limit,
		PinnedLimit:      mem.PinnedLimit,
		Fallbacks:        fallbacks.read(),
		Resets:           resets.read(),
	}
}

// SetMemoryLimit sets the most registered memory that the process may hold,
// and returns the previous limit. A negative argument only reads the limit.
//
// The initial limit is FABRICNET_MEMORY, such as 268435456, 1.5GiB or
// unlimited, or else 1 GiB. Providers that pin memory also stay under
// the locked-memory limit (ulimit -l). At the limit, existing connections
// keep working and new ones fail with an error that names it.
//
// Unread and unsent data may take as much again in ordinary memory, or 16 MiB if
// that is more, and 4 KiB each way for each connection. Near that bound, windows
// shrink and writers wait. Nothing is dropped.
func SetMemoryLimit(bytes int64) int64 { return ring.SetLimit(bytes) }

// A tally counts rare events by name.
type tally struct {
	mu     sync.Mutex
	counts map[string]int64
}

var fallbacks, resets tally

func (t *tally) add(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = make(map[string]int64)
	}
	t.counts[name]++
}

func (t *tally) read() map[string]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := make(map[string]int64, len(t.counts))
	maps.Copy(counts, t.counts)
	return counts
}
