package ring

import (
	"flag"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"
	"unsafe"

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
func (heap) WantTrim()                               {}

func borrowAll(p *Pool, size int) (bufs []*Buf) {
	for b := p.Borrow(size); b != nil; b = p.Borrow(size) {
		bufs = append(bufs, b)
	}
	return bufs
}

func releaseAll(p *Pool, bufs []*Buf) {
	for _, b := range bufs {
		b.Release()
	}
	p.Flush()
}

func TestBusyEndpointGetsMostOfWhatIdleOnesLeave(t *testing.T) {
	defer SetLimit(SetLimit(7 << 20))
	p := NewPool(heap{}, false)
	var own []*Buf
	for range 200 * 8 {
		b, err := p.Reserve()
		require.NoError(t, err)
		own = append(own, b)
	}
	left := 7<<20 - ReadUsage().Registered
	lent := borrowAll(p, 128<<10)
	require.InDelta(t, 0.7, float64(len(lent)*128<<10)/float64(left), 0.05)
	releaseAll(p, append(own, lent...))
}

// counted is a heap that counts its registrations.
type counted struct {
	heap
	registrations *int
}

func (c counted) Register(size int) (ofi.Region, error) {
	*c.registrations++
	return c.heap.Register(size)
}

func TestLargeBuffersComeInArenasAndAlignTheirPayloads(t *testing.T) {
	var registrations int
	p := NewPool(counted{registrations: &registrations}, false)
	var bufs []*Buf
	for range 32 {
		b := p.Borrow(MaxBuf)
		require.Len(t, b.Bytes[Headroom:], MaxBuf)
		require.Zero(t, uintptr(unsafe.Pointer(&b.Bytes[Headroom]))%64)
		bufs = append(bufs, b)
	}
	require.LessOrEqual(t, registrations, 4)
	releaseAll(p, bufs)
}

func TestBufferIsClearedUnlessOnlyItsOwnerHasUsedIt(t *testing.T) {
	p := NewPool(heap{}, false)
	defer p.Flush()
	// use returns the byte that it finds, and leaves its own.
	use := func(owner Owner) byte {
		b := p.Borrow(MaxBuf)
		defer b.Release()
		if owner != 0 {
			b.ClearFor(owner)
		}
		found := b.Bytes[MaxBuf]
		b.Bytes[MaxBuf] = 100 + byte(owner)
		return found
	}
	var found []byte
	for _, owner := range []Owner{1, 1, 2, 0, 2} {
		found = append(found, use(owner))
	}
	require.Equal(t, []byte{0, 101, 0, 102, 0}, found)
}

func TestBorrowingLeavesAQuarterOfTheBudgetToNewEndpoints(t *testing.T) {
	defer SetLimit(SetLimit(1 << 20))
	p := NewPool(heap{}, false)
	bufs := borrowAll(p, 64<<10)
	require.InDelta(t, 768<<10, ReadUsage().Registered, 68<<10)
	lent := len(bufs)

	b, err := p.Reserve()
	for ; err == nil; b, err = p.Reserve() {
		bufs = append(bufs, b)
	}
	require.GreaterOrEqual(t, len(bufs)-lent, (240<<10)/MinBuf)
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.ErrorContains(t, err, "limit of 1 MiB is reached: raise it with FABRICNET_MEMORY")
	registered := ReadUsage().Registered

	for i, b := range bufs {
		copy(b.Bytes, slices.Repeat([]byte{byte(i)}, len(b.Bytes)))
	}
	for i, b := range bufs {
		require.Equal(t, [2]byte{byte(i), byte(i)}, [2]byte{b.Bytes[0], b.Bytes[len(b.Bytes)-1]}, "buffers overlap")
		b.Release()
	}
	require.True(t, p.Trim(), "arenas that were just in use stay for a period")
	require.Equal(t, registered, ReadUsage().Registered)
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

// failing is a heap whose registrations fail until a Trim is asked for.
type failing struct{ heap }

func (f *failing) WantTrim() { f.err = nil }

func TestPoolTriesAgainAfterAFailedRegistration(t *testing.T) {
	p := NewPool(&failing{heap{syscall.ENOMEM}}, true)
	require.Nil(t, p.Borrow(MaxBuf))
	p.Trim()
	releaseAll(p, []*Buf{p.Borrow(MaxBuf)})
}

func TestCopyPastCacheIsCopy(t *testing.T) {
	src := make([]byte, 600)
	for i := range src {
		src[i] = byte(1 + i%251)
	}
	rapid.Check(t, func(t *rapid.T) {
		part := func(b []byte, label string) (start, end int) {
			start = rapid.IntRange(0, len(b)).Draw(t, label)
			return start, rapid.IntRange(start, len(b)).Draw(t, label)
		}
		got, want := make([]byte, 600), make([]byte, 600)
		a, b := part(got, "dst")
		c, d := part(src, "src")
		require.Equal(t, copy(want[a:b], src[c:d]), copyPastCache(got[a:b], src[c:d]))
		require.Equal(t, want, got)
	})
}

func TestCopierBypassesTheCacheOnlyForAWhileAfterARunOfSlowCopies(t *testing.T) {
	const piece, fast, slow = 128 << 10, 5 * time.Microsecond, 60 * time.Microsecond
	var c Copier
	for _, took := range []time.Duration{slow, slow, fast, slow, slow} {
		c.note(piece, took)
		require.False(t, c.bypasses(piece))
	}
	c.note(piece, slow)
	bypassed := 0
	for c.bypasses(piece) {
		bypassed += piece
	}
	require.InDelta(t, 64<<20, bypassed, piece)
}
