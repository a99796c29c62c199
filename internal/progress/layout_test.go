package progress

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/provider"
)

// spread places n endpoints, and returns the shards and which one each got.
func spread(t *testing.T, name string, cores int, allowance int64, n int) (shards []load, placed []int) {
	p, ok := provider.NewSet(nil, func() bool { return false }).Lookup(name, "")
	require.True(t, ok)
	for range n {
		index, size := layout{provider: p, cores: cores, spareQueues: allowance}.place(shards)
		if size > 0 {
			index, shards = len(shards), append(shards, load{size: size})
			allowance -= queueBytes(p, size)
		}
		shards[index].reserved++
		require.LessOrEqual(t, shards[index].reserved, shards[index].size)
		placed = append(placed, index)
	}
	return shards, placed
}

func TestShardsGrowWithTheCores(t *testing.T) {
	for cores, want := range map[int]int{1: 1, 2: 2, 8: 8, 12: 8, 64: 32, 192: 96} {
		shards, _ := spread(t, "tcp", cores, 0, 500)
		assert.Len(t, shards, want, "%d cores", cores)
	}
}

func TestEndpointsInARowLandOnDifferentShards(t *testing.T) {
	_, placed := spread(t, "verbs", 8, math.MaxInt32, 10_000)
	for row := range slices.Chunk(placed, 8) {
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(row))), 8)
	}
}

func TestPinnedQueuesGrowWithTheNeed(t *testing.T) {
	shards, _ := spread(t, "verbs", 2, math.MaxInt32, 2000)
	var sizes []int
	for _, s := range shards {
		sizes = append(sizes, s.size)
	}
	assert.Equal(t, []int{63, 63, 63, 63, 127, 127, 255, 255, 511, 511}, sizes)
}

func TestLittleLockedMemoryMeansFewShards(t *testing.T) {
	shards, _ := spread(t, "verbs", 192, 512<<10, 4*63)
	assert.Len(t, shards, 4)
	shards, _ = spread(t, "verbs", 192, 0, 64)
	assert.Len(t, shards, 2, "a shard opens all the same when none has room")
}

func TestAnEmptyShardIsUsedBeforeAnotherOpens(t *testing.T) {
	p, _ := provider.NewSet(nil, func() bool { return false }).Lookup("tcp", "")
	index, size := layout{provider: p, cores: 8}.place([]load{{3, 1024}, {0, 1024}})
	assert.Equal(t, [2]int{1, 0}, [2]int{index, size})
}
