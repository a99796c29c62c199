package progress

import (
	"slices"
	"sync"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// A group is the shards of one provider on one device.
type group struct {
	reusable bool // Reserve can find its shards.

	// reserving is held through Reserve, which can take milliseconds to open a
	// domain. No shard's lock is held while it is taken.
	reserving sync.Mutex

	mu     sync.Mutex // It guards shards and their counts of reservations.
	shards []*Shard
}

// reserveOn is [Set.Reserve] once the group is known.
func (g *group) reserveOn(set *Set, p *provider.Provider, path ofi.Path) (*Shard, error) {
	g.reserving.Lock()
	defer g.reserving.Unlock()
	plan := layout{provider: p, cores: set.runtime.cores(), spareQueues: set.spareQueues()}
	if p.Library().Version().Before(p.SlowPollBefore) {
		plan.fixedSize = slowPollShard
	}
	s, size := g.reserve(plan)
	if s != nil {
		return s, nil
	}
	d, err := path.OpenDomain(Ops(p, size))
	if err != nil {
		plan.cores = 0 // Then a shard that has room must do.
		s, _ = g.reserve(plan)
		if s == nil {
			return nil, err
		}
		return s, nil
	}
	s = newShard(set, Config{Provider: p, Device: p.DeviceOf(path), Domain: d, Size: size})
	s.reserved = 1
	g.start(s)
	return s, nil
}

// reserve takes a slot in one of the group's shards, or else returns the size
// of the shard to open for it.
func (g *group) reserve(plan layout) (s *Shard, size int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	loads := make([]load, len(g.shards))
	for i, s := range g.shards {
		loads[i] = load{s.reserved, s.size}
		if s.excluded {
			loads[i].size = 0
		}
	}
	index, size := plan.place(loads)
	if size > 0 {
		return nil, size
	}
	g.shards[index].reserved++
	return g.shards[index], 0
}

// start adds s to the group, and runs it.
func (g *group) start(s *Shard) {
	s.group = g
	g.mu.Lock()
	g.shards = append(g.shards, s)
	g.mu.Unlock()
	s.set.addPinnedQueues(queueBytes(s.provider, s.size))
	s.set.add(s)
	go s.run()
}

// exclude has Reserve pass over s from now on.
func (g *group) exclude(s *Shard) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s.excluded = true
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
	s.set.addPinnedQueues(-queueBytes(s.provider, s.size))
	return true
}
