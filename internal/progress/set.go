package progress

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// A Set is all the shards of one host, and what they share. Any goroutine may call its methods.
type Set struct {
	runtime Runtime
	budget  *budget.Budget

	opened  atomic.Uint64 // the shards so far
	pollers atomic.Int32  // the goroutines that poll now
	// cores is how many can run at once, as of coresAt. Asking takes the scheduler's lock.
	cores   atomic.Int32
	coresAt atomic.Int64
	// pinnedQueues is the bytes that the shards' completion queues pin, by estimate.
	pinnedQueues atomic.Int64

	mu      sync.Mutex // The mutex may be taken under a shard's lock, and guards the rest.
	groups  map[groupKey]*group
	running []*Shard
	past    map[Place]Counters // of the shards that have closed
	shown   map[Place]int64    // the last FabricBytesWritten
}

type groupKey struct {
	provider *provider.Provider
	device   string
}

// NewSet returns a set that has no shard yet.
func NewSet(r Runtime, b *budget.Budget) *Set {
	return &Set{runtime: r, budget: b, groups: make(map[groupKey]*group), past: make(map[Place]Counters), shown: make(map[Place]int64)}
}

// Now reads the host's clock.
func (set *Set) Now() Time { return set.runtime.Now() }

// Procs returns the host's GOMAXPROCS.
func (set *Set) Procs() int { return set.runtime.Procs() }

// Budget returns the host's.
func (set *Set) Budget() *budget.Budget { return set.budget }

// Reserve promises the caller a slot on the path's device. It must follow with
// [Shard.Admit] or [Shard.Unreserve].
func (set *Set) Reserve(p *provider.Provider, path ofi.Path) (*Shard, error) {
	if p.PinsQueues {
		set.budget.Registered.MeasureQueues()
	}
	return set.groupFor(groupKey{p, path.Device()}).reserveOn(set, p, path)
}

func (set *Set) groupFor(key groupKey) *group {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.groups[key] == nil {
		set.groups[key] = &group{reusable: true}
	}
	return set.groups[key]
}

// Start runs a shard that Reserve does not find, with every slot reserved. It closes once each
// reservation has been given up or its member has closed. If admit is not nil, it gets the shard
// with the lock, before anybody polls that.
func (set *Set) Start(cfg Config, admit func(*Shard)) *Shard {
	s := newShard(set, cfg)
	s.reserved = cfg.Size
	s.Lock()
	defer s.FlushAndUnlock()
	new(group).start(s)
	if admit != nil {
		admit(s)
	}
	return s
}

// RetireEmpty closes the shards that are kept only for later endpoints, and
// reports whether there were any. No shard's lock may be held.
func (set *Set) RetireEmpty() (found bool) {
	shards, _ := set.snapshot()
	for _, s := range shards {
		s.Lock()
		retired := s.retire()
		s.Unlock()
		if retired {
			<-s.gone
			found = true
		}
	}
	return found
}

// ReadPlaces adds up the shards of each place, those that have closed too.
func (set *Set) ReadPlaces() map[Place]Counters {
	shards, totals := set.snapshot()
	for _, s := range shards {
		s.Lock()
		s.addTo(totals)
		s.Unlock()
	}
	now := set.Now()
	set.mu.Lock()
	defer set.mu.Unlock()
	for place, c := range totals {
		// A spill takes bytes back that had gone on the fabric, and a counter must never fall.
		set.shown[place] = max(set.shown[place], c[BytesWritten]-c[SocketBytesWritten])
		c[FabricBytesWritten] = set.shown[place]
		c[BlockedNanoseconds] += c[blockedWrites] * int64(now)
		totals[place] = c
	}
	return totals
}

// ReadCounters adds up the places of each provider.
func (set *Set) ReadCounters() map[string]Counters {
	totals := make(map[string]Counters)
	for place, c := range set.ReadPlaces() {
		c.Add(totals[place.Provider])
		totals[place.Provider] = c
	}
	return totals
}

// snapshot takes both at one moment, so that a shard which closes is counted once.
func (set *Set) snapshot() (running []*Shard, past map[Place]Counters) {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.Clone(set.running), maps.Clone(set.past)
}

func (set *Set) add(s *Shard) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.running = append(set.running, s)
}

// remove keeps the counters of a shard that has closed. It needs that shard's lock.
func (set *Set) remove(s *Shard) {
	set.mu.Lock()
	defer set.mu.Unlock()
	s.addTo(set.past)
	set.running = slices.DeleteFunc(set.running, func(other *Shard) bool { return other == s })
}

// countLate serves the streams that outlive their shard, with bytes yet to be read.
func (set *Set) countLate(place Place, c Counter, n int64) {
	set.mu.Lock()
	defer set.mu.Unlock()
	past := set.past[place]
	past[c] += n
	set.past[place] = past
}

func (set *Set) addPinnedQueues(bytes int64) { set.pinnedQueues.Add(bytes) }

// spareQueues returns the bytes that further completion queues may pin.
func (set *Set) spareQueues() int64 {
	return set.budget.Registered.QueueAllowance() - set.pinnedQueues.Load()
}

// addPoller counts one more poller, if there is room. They get half of the cores, because Go
// polls the network only on a P that has nothing to run.
func (set *Set) addPoller(now Time) bool {
	if at := Time(set.coresAt.Load()); at == 0 || now-at > coresPeriod {
		set.cores.Store(int32(set.runtime.cores()))
		set.coresAt.Store(int64(now))
	}
	if set.pollers.Add(1) > (set.cores.Load()+1)/2 {
		set.removePoller()
		return false
	}
	return true
}

func (set *Set) removePoller() { set.pollers.Add(-1) }
