package ring

import (
	"flag"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "20261225") // The command line overrides it.
	os.Exit(m.Run())
}

func TestRingBehavesAsASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r Ring[int]
		var want []int
		for i, op := range rapid.SliceOf(rapid.IntRange(0, 4)).Draw(t, "ops") {
			switch {
			case op < 2:
				r.Push(i)
				want = append(want, i)
			case op == 2:
				r.PushFront(i)
				want = slices.Insert(want, 0, i)
			case len(want) == 0:
			case op == 3:
				require.Equal(t, want[0], r.Pop())
				want = want[1:]
			default:
				require.Equal(t, want[len(want)-1], r.PopBack())
				want = want[:len(want)-1]
			}
			require.Equal(t, len(want), r.Len())
			for j, v := range want {
				require.Equal(t, v, *r.At(j))
			}
		}
	})
}

// heap registers ordinary memory, or fails with err.
type heap struct{ err error }

type heapRegion []byte

func (h heap) Register(size int) (ofi.Region, error) { return make(heapRegion, size), h.err }
func (r heapRegion) Bytes() []byte                   { return r }
func (heapRegion) Desc() uintptr                     { return 0 }
func (heapRegion) Deregister()                       {}
func (heapRegion) Unmap()                            {}
func (heap) Free(ofi.Region)                         {}

func TestBorrowingLeavesHalfOfTheBudgetToNewConnections(t *testing.T) {
	defer SetLimit(SetLimit(1 << 20))
	p := NewPool(heap{}, false)
	var bufs []*Buf
	for b := p.Borrow(64 << 10); b != nil; b = p.Borrow(64 << 10) {
		bufs = append(bufs, b)
	}
	require.Len(t, bufs, 8)

	b, err := p.Reserve()
	for ; err == nil; b, err = p.Reserve() {
		bufs = append(bufs, b)
	}
	require.Len(t, bufs, 8+(512<<10)/MinBuf)
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.ErrorContains(t, err, "limit of 1 MiB is reached: raise it with FABRICNET_MEMORY")

	for i, b := range bufs {
		copy(b.Bytes, slices.Repeat([]byte{byte(i)}, len(b.Bytes)))
	}
	for i, b := range bufs {
		require.Equal(t, [2]byte{byte(i), byte(i)}, [2]byte{b.Bytes[0], b.Bytes[len(b.Bytes)-1]}, "buffers overlap")
		b.Release()
	}
	require.True(t, p.Trim(), "slabs that were just in use stay for a period")
	require.EqualValues(t, 1<<20, ReadUsage().Registered)
	require.False(t, p.Trim())
	require.Zero(t, ReadUsage().Registered)
}

func TestFailedRegistrationTakesNothingFromTheBudget(t *testing.T) {
	p := NewPool(heap{syscall.ENOMEM}, true)
	_, err := p.Reserve()
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.Nil(t, p.Borrow(MaxBuf))
	require.Zero(t, ReadUsage().Registered)
}

func TestSizesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "4096": 4096, "64k": 64 << 10, " 256 MiB ": 256 << 20, "1Gi": 1 << 30, "2GB": 2 << 30, "7B": 7} {
		got, ok := parseSize(text)
		assert.True(t, ok, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "lots", "-1", "1.5G", "MiB", "1 BB", "9999999999T"} {
		_, ok := parseSize(text)
		assert.False(t, ok, text)
	}
}
