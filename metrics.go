package fabricnet

import (
	"cmp"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// Stats describes one connection. On the provider kernel, [Conn.Stats] counts bytes
// only, and [Connections] has more.
type Stats struct {
	BytesRead, BytesWritten        int64         // returned by Read and accepted by Write
	MessagesSent, MessagesReceived int64         // fabric messages that carried this connection's frames
	Blocked                        time.Duration // that Write has waited for the peer or the fabric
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
	return Stats(c.t.Stats())
}

// Metrics describes all of the process's connections. Counts only grow,
// unless they say "now".
type Metrics struct {
	Connections                    int64         // open on fabrics now, or still closing
	BytesRead, BytesWritten        int64         // on every provider
	BytesCopied                    int64         // by fabricnet itself, on fabrics
	MessagesSent, MessagesReceived int64         // on fabrics, acknowledgements and probes included
	Spills, BytesSpilled           int64         // times that a fabric stood still, and what went by its control sockets instead
	Completions                    int64         // read from completion queues, and polls of shm's rings that found news
	Calls                          int64         // into libfabric to post, poll and prepare to sleep
	Blocked                        time.Duration // that writes have waited for the peer or the fabric
	Spins                          int64         // waits that ended while polling
	Sleeps                         int64         // waits that parked their goroutine
	Wakeups                        int64         // of the progress goroutines

	BuffersInUse, BuffersFree int64 // in the pools of libfabric's providers now
	RegisteredBytes           int64 // now
	BufferedBytes             int64 // set aside now for data that is unread, or that peers may send
	MemoryLimit               int64 // see SetMemoryLimit
	PinnedLimit               int64 // the share of "ulimit -l" that providers which pin memory may use

	Fallbacks map[string]int64 // dials that passed over a provider, by its name
	Resets    map[string]int64 // connections that broke, by cause: exit, peer, timeout, protocol or fabric

	Providers map[string]ProviderMetrics // for each provider that has been used or tried
	Lanes     []LaneMetrics              // for each lane that has carried a byte, in order
}

// LaneMetrics counts the program's bytes by the way that they went. What was written to a fabric and
// then sent again by TCP may count for both, until that fabric has carried as much again.
type LaneMetrics struct {
	Provider, Device        string // of the connections, at the time
	Lane                    Lane
	BytesRead, BytesWritten int64
}

// ProviderMetrics is one provider's part of [Metrics].
//
// Bytes that a fabric's connections have moved by TCP count for the provider kernel.
//
// Failovers and Recoveries count endpoints, by why they left the fabric:
//
//	adapter      an operation failed, as when an adapter gives up on its link
//	queue        a completion queue failed
//	silence      the peer answered by TCP, and for a second not on the fabric
//	link         nothing answered on the link, TCP included, and another pair of adapters is there to try
//	peer         the other end gave the fabric up first
//
// The other maps count by one of these causes:
//
//	unavailable  the provider is absent, cannot carry the address, or is behind a firewall
//	refused      nothing listens there on this provider
//	unreachable  there is no route to the host
//	timeout      no answer came in time
//	canceled     the dial's context was canceled
//	backlog      the listener's backlog is full
//	limit        MaxConns or its like is reached
//	memory       a memory limit is reached, at either end
//	resources    descriptors or something else ran out, at either end
//	protocol     the other end is not fabricnet, or speaks another wire version
//	other        anything else
type ProviderMetrics struct {
	Connections             int64 // now, as [Connections] lists them
	Dials, Accepts          int64 // that have returned a connection
	BytesRead, BytesWritten int64

	Refusals     map[string]int64 // clients that a listener turned away
	DialFailures map[string]int64 // dials that failed on this provider and on all others
	Fallbacks    map[string]int64 // dials that passed over this provider, and connected on another
	Failovers    map[string]int64 // times that connections lost their fabric, and went on by TCP
	Recoveries   map[string]int64 // times that they returned to one
}

// ReadMetrics returns the process's counters. To publish them:
//
//	expvar.Publish("fabricnet", expvar.Func(func() any { return fabricnet.ReadMetrics() }))
func ReadMetrics() Metrics {
	h := host.Default()
	places := h.Shards.ReadPlaces()
	var c progress.Counters
	c[progress.BytesRead], c[progress.BytesWritten] = h.Kernel.Traffic()
	lanes := readLanes(places, LaneMetrics{transport.Kernel, "", LaneSocket, c[progress.BytesRead], c[progress.BytesWritten]})
	for _, counters := range places {
		c.Add(counters)
	}
	return Metrics{
		Connections:      c[progress.Links],
		BytesRead:        c[progress.BytesRead],
		BytesWritten:     c[progress.BytesWritten],
		BytesCopied:      c[progress.BytesCopied],
		MessagesSent:     c[progress.MessagesSent],
		MessagesReceived: c[progress.MessagesReceived],
		Spills:           c[progress.Spills],
		BytesSpilled:     c[progress.BytesSpilled],
		Completions:      c[progress.Completions],
		Calls:            c[progress.Calls],
		Blocked:          time.Duration(c[progress.BlockedNanoseconds]),
		Spins:            c[progress.Spins],
		Sleeps:           c[progress.Sleeps],
		Wakeups:          c[progress.Wakeups],
		BuffersInUse:     c[progress.BuffersInUse],
		BuffersFree:      c[progress.BuffersFree],
		RegisteredBytes:  h.Budget.Registered.Total(),
		BufferedBytes:    h.Budget.Buffered.Used(),
		MemoryLimit:      h.Budget.Limit(),
		PinnedLimit:      min(h.Budget.Limit(), h.Budget.Registered.PinnedLimit()),
		Fallbacks:        h.Registry.Fallbacks.ByProvider(),
		Resets:           h.Registry.Resets.ByCause(""),
		Providers:        readProviders(h.Registry, lanes),
		Lanes:            lanes,
	}
}

func readLanes(places map[progress.Place]progress.Counters, kernel LaneMetrics) []LaneMetrics {
	lanes := []LaneMetrics{kernel}
	for at, c := range places {
		lanes = append(lanes,
			LaneMetrics{at.Provider, at.Device, LaneFabric, c[progress.BytesRead] - c[progress.SocketBytesRead], c[progress.FabricBytesWritten]},
			LaneMetrics{at.Provider, at.Device, LaneSocket, c[progress.SocketBytesRead], c[progress.SocketBytesWritten]})
	}
	slices.SortFunc(lanes, func(a, b LaneMetrics) int {
		return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Device, b.Device), cmp.Compare(a.Lane, b.Lane))
	})
	return slices.DeleteFunc(lanes, func(l LaneMetrics) bool { return l.BytesRead+l.BytesWritten == 0 })
}

// carrier returns the provider that a lane's bytes count for.
func (l LaneMetrics) carrier() string {
	if l.Lane == LaneSocket {
		return transport.Kernel
	}
	return l.Provider
}

func readProviders(r *metrics.Registry, lanes []LaneMetrics) map[string]ProviderMetrics {
	openOn := make(map[string]int64)
	for _, entry := range r.Open() {
		openOn[entry.Conn.Label().Provider]++
	}
	dialed, accepted := r.Dials.ByProvider(), r.Accepts.ByProvider()
	all := make(map[string]ProviderMetrics)
	for _, name := range append(provider.Names(), transport.Kernel) {
		m := ProviderMetrics{
			Connections: openOn[name], Dials: dialed[name], Accepts: accepted[name],
			Failovers: r.Failovers.ByCause(name), Recoveries: r.Recoveries.ByCause(name),
			Refusals: r.Refusals.ByCause(name), DialFailures: r.DialFailures.ByCause(name), Fallbacks: r.Fallbacks.ByCause(name),
		}
		for _, l := range lanes {
			if l.carrier() == name {
				m.BytesRead, m.BytesWritten = m.BytesRead+l.BytesRead, m.BytesWritten+l.BytesWritten
			}
		}
		if m.Connections+m.Dials+m.Accepts+m.BytesRead+m.BytesWritten > 0 || len(m.Refusals)+len(m.DialFailures)+len(m.Fallbacks) > 0 {
			all[name] = m
		}
	}
	return all
}

// SetMemoryLimit sets the most registered memory that the process may hold,
// and returns the previous limit. A negative argument only reads the limit.
//
// The initial limit is FABRICNET_MEMORY, such as 268435456, 1.5GiB or
// unlimited, or else a sixteenth of the host's or the container's
// memory, and at least 1 GiB. Providers that pin memory also stay under
// the locked-memory limit (ulimit -l). At the limit, existing connections
// keep working and new ones fail with an error that names it.
//
// Unread data may take as much again in ordinary memory, or 16 MiB if
// that is more, and 8 KiB for each connection. Near that bound, windows
// shrink and writers wait. Nothing is dropped.
func SetMemoryLimit(bytes int64) int64 { return host.Default().Budget.SetLimit(bytes) }
