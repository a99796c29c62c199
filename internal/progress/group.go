package progress

import (
	"runtime"
	"slices"
	"sync"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// A group is the shards of one provider on one device.
type group struct {
	reusable bool // Reserve can find its shards.

	mu     sync.Mutex
	shards []*Shard
}

type groupKey struct {
	provider *provider.Provider
	device   string
}

var groups sync.Map // groupKey to *group

// spread is how many shards share the load before any is full.
func spread() int { return min(runtime.GOMAXPROCS(0), 8) }

// shardSize returns the number of slots in a device's n'th shard.
func shardSize(p *provider.Provider, n int) int {
	switch {
	case p.Library().Version().Before(p.SlowPollBefore):
		return slowPollShard
	case p.PinsQueues && n < spread():
		return smallPinnedShard
	}
	return p.ShardSize
}

// Reserve promises the caller a slot on the path's device. It must follow with
// [Shard.Admit] or [Shard.Unreserve].
func Reserve(p *provider.Provider, path ofi.Path) (*Shard, error) {
	found, _ := groups.LoadOrStore(groupKey{p, path.Device()}, &group{reusable: true})
	g := found.(*group)
	g.mu.Lock()
	defer g.mu.Unlock()

	var best *Shard
	for _, s := range g.shards {
		if s.reserved < s.size && (best == nil || s.reserved < best.reserved) {
			best = s
		}
	}
	if best == nil || best.reserved > 0 && len(g.shards) < spread() {
		size := shardSize(p, len(g.shards))
		d, err := path.OpenDomain(Ops(p, size))
		if err == nil {
			best = newShard(Config{Provider: p, Device: p.DeviceOf(path), Domain: d, Size: size})
			g.start(best)
		} else if best == nil {
			return nil, err
		}
	}
	best.reserved++
	return best, nil
}

// start adds s to the group, which is new or locked, and runs it.
func (g *group) start(s *Shard) {
	s.group, g.shards = g, append(g.shards, s)
	addRunning(s)
	go s.run()
}

// release reports whether the slot given up was the shard's last.
func (g *group) release(s *Shard) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	s.reserved--
	return s.reserved == 0
}

// remove takes s out of the group if nobody has a slot in it.
func (g *group) remove(s *Shard) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.reserved > 0 {
		return false
	}
	g.shards = slices.DeleteFunc(g.shards, func(other *Shard) bool { return other == s })
	return true
}
