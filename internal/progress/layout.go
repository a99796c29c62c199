package progress

import (
	"math/bits"

	"github.com/fabricnet/fabricnet/internal/provider"
)

// A layout spreads endpoints over shards. It is arithmetic only.
//
// Shards open in tiers of as many as the cores call for, and each endpoint goes
// to the emptiest. So endpoints that come one after another land on different
// shards, however many there are already.
type layout struct {
	provider    *provider.Provider
	cores       int
	spareQueues int64 // the bytes that further completion queues may pin
	fixedSize   int   // of every shard, if it is not zero
}

// A load is how full a shard is.
type load struct{ reserved, size int }

// place returns the index of the shard for one more endpoint, or else the size
// of a shard to open for it.
func (l layout) place(loads []load) (index, size int) {
	index = -1
	withRoom, total := 0, 0
	for i, shard := range loads {
		total += shard.reserved
		if shard.reserved < shard.size {
			withRoom++
			if index < 0 || shard.reserved < loads[index].reserved {
				index = i
			}
		}
	}
	tier := max(min(l.cores, minSpread), l.cores/2, 1)
	size = l.shardSize(total / tier)
	tierOpen := len(loads)%tier != 0 && withRoom < tier
	if index < 0 || tierOpen && loads[index].reserved > 0 && queueBytes(l.provider, size) <= max(l.spareQueues, 0) {
		return -1, size
	}
	return index, 0
}

// shardSize returns the size of a new shard, given the endpoints that there are
// for each shard of a tier. Pinned queues grow with the need.
func (l layout) shardSize(need int) int {
	switch {
	case l.fixedSize != 0:
		return l.fixedSize
	case l.provider.PinsQueues:
		return min(max(1<<bits.Len(uint(need))-1, smallPinnedShard), l.provider.ShardSize)
	}
	return l.provider.ShardSize
}

// queueBytes estimates the memory that a shard's completion queue pins.
func queueBytes(p *provider.Provider, size int) int64 {
	if !p.PinsQueues {
		return 0
	}
	return int64(Ops(p, size+1)) * completionSize
}
