package shm

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/wire"
)

func TestSegmentsTileTheirExtents(t *testing.T) {
	next := segment(0)
	for x := range extent(extents) {
		offset, size := x.span()
		require.Zero(t, (offset|size)%(64<<10), "an extent is whole pages on any system")
		end := offset + size
		for from, to := x.segments(); from < to; from, next = from+1, next+1 {
			require.Equal(t, [3]int{int(next), int(x), offset}, [3]int{int(from), int(from.extent()), from.offset()})
			offset += from.size()
		}
		require.Equal(t, end, offset)
	}
	assert.EqualValues(t, segments, next)
}

func TestEverySegmentHoldsItsLargestMessageAndAJump(t *testing.T) {
	for s := range segment(segments) {
		largest := maxMessage
		if s.small() {
			largest = maxSmallMessage
		}
		require.Zero(t, (s.first()+wire.Headroom)%cacheLine)
		require.LessOrEqual(t, nextRecord(s.first()+largest), s.limit())
		for _, at := range []int{s.first(), s.limit()} {
			found, ok := segmentAt(uint32(at))
			require.True(t, ok && found == s)
		}
		for _, at := range []int{s.first() - 1, s.limit() + 1} {
			_, ok := segmentAt(uint32(at))
			require.False(t, ok)
		}
	}
}
