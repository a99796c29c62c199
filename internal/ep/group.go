package ep

import (
	"runtime"
	"slices"
	"sync"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A group is the shards of one provider on one device.
type group struct {
	mu     sync.Mutex
	shards []*shard
}

type groupKey struct {
	provider *Provider
	device   string
}

var groups sync.Map // groupKey to *group

// census lists every shard for ReadCounters.
var census struct {
	sync.Mutex
	shards map[*shard]struct{}
	past   Counters // of the shards that have closed
}

// spread is how many shards share the load before any is full.
func spread() int { return min(runtime.GOMAXPROCS(0), 8) }

// reserve promises the caller a seat on the path's device. It must seat a
// channel there, or call abandon.
func (p *Provider) reserve(path ofi.Path) (*shard, error) {
	found, _ := groups.LoadOrStore(groupKey{p, path.Device()}, new(group))
	g := found.(*group)
	g.mu.Lock()
	defer g.mu.Unlock()

	var best *shard
	for _, s := range g.shards {
		if s.reserved < s.capacity && (best == nil || s.reserved < best.reserved) {
			best = s
		}
	}
	if best == nil || best.reserved > 0 && len(g.shards) < spread() {
		seats := p.seatsInShard(len(g.shards))
		d, err := path.OpenDomain(seats * 2 * p.spec.Depth)
		if err == nil {
			best = newShard(p, p.deviceOf(path), d, seats)
			g.start(best)
		} else if best == nil {
			return nil, err
		}
	}
	best.reserved++
	return best, nil
}

// start adds s to the group, which is new or locked, and runs it.
func (g *group) start(s *shard) {
	s.group, g.shards = g, append(g.shards, s)
	census.Lock()
	defer census.Unlock()
	if census.shards == nil {
		census.shards = make(map[*shard]struct{})
	}
	census.shards[s] = struct{}{}
	go s.run()
}

// abandon gives up a reservation that seats no channel.
func (s *shard) abandon() {
	s.mu.Lock()
	defer s.unlock()
	s.unreserve()
}

// release reports whether the seat given up was the shard's last.
func (g *group) release(s *shard) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	s.reserved--
	return s.reserved == 0
}

// remove takes s out of the group if nobody has a seat in it.
func (g *group) remove(s *shard) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.reserved > 0 {
		return false
	}
	g.shards = slices.DeleteFunc(g.shards, func(other *shard) bool { return other == s })
	return true
}

// close frees a retired shard. Its lock lives on for the streams that had it.
func (s *shard) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pool.Flush()
	s.domain.Close()
	census.Lock()
	defer census.Unlock()
	census.past.add(&s.counters)
	delete(census.shards, s)
}
