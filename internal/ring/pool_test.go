package ring

import (
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/lend"
)

// heap registers ordinary memory, or fails with err.
type heap struct{ err error }

func (h heap) Register(size int) (Region, error) {
	return Region{Bytes: make([]byte, size), Free: func() {}}, h.err
}

func (heap) WantTrim() {}

func newPool(m Memory, limit int64, pins bool) *Pool {
	b := budget.New(budget.ProcessLocks{})
	b.SetLimit(limit)
	return NewPool(m, &b.Registered, pins)
}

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
	p := newPool(heap{}, 7<<20, false)
	var own []*Buf
	for range 200 * 8 {
		b, err := p.Reserve()
		require.NoError(t, err)
		own = append(own, b)
	}
	left := 7<<20 - p.ledger.Total()
	lent := borrowAll(p, 128<<10)
	require.InDelta(t, 0.7, float64(len(lent)*128<<10)/float64(left), 0.05)
	releaseAll(p, append(own, lent...))
}

// counted is a heap that counts its registrations.
type counted struct {
	heap
	registrations *int
}

func (c counted) Register(size int) (Region, error) {
	*c.registrations++
	return c.heap.Register(size)
}

func TestLargeBuffersComeInArenasAndAlignTheirPayloads(t *testing.T) {
	var registrations int
	p := newPool(counted{registrations: &registrations}, 1<<30, false)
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
	p := newPool(heap{}, 1<<30, false)
	defer p.Flush()
	// use returns the byte that it finds, and leaves its own.
	use := func(owner lend.Owner) byte {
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
	for _, owner := range []lend.Owner{1, 1, 2, 0, 2} {
		found = append(found, use(owner))
	}
	require.Equal(t, []byte{0, 101, 0, 102, 0}, found)
}

func TestBorrowingLeavesAQuarterOfTheBudgetToNewEndpoints(t *testing.T) {
	p := newPool(heap{}, 1<<20, false)
	bufs := borrowAll(p, 64<<10)
	require.InDelta(t, 768<<10, p.ledger.Total(), 68<<10)
	lent := len(bufs)

	b, err := p.Reserve()
	for ; err == nil; b, err = p.Reserve() {
		bufs = append(bufs, b)
	}
	require.GreaterOrEqual(t, len(bufs)-lent, (240<<10)/MinBuf)
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.ErrorContains(t, err, "limit of 1 MiB is reached: raise it with FABRICNET_MEMORY")
	registered := p.ledger.Total()

	for i, b := range bufs {
		copy(b.Bytes, slices.Repeat([]byte{byte(i)}, len(b.Bytes)))
	}
	for i, b := range bufs {
		require.Equal(t, [2]byte{byte(i), byte(i)}, [2]byte{b.Bytes[0], b.Bytes[len(b.Bytes)-1]}, "buffers overlap")
		b.Release()
	}
	require.True(t, p.Trim(), "arenas that were just in use stay for a period")
	require.Equal(t, registered, p.ledger.Total())
	require.False(t, p.Trim())
	require.Zero(t, p.ledger.Total())
}

func TestFailedRegistrationTakesNothingFromTheBudget(t *testing.T) {
	p := newPool(heap{syscall.ENOMEM}, 1<<30, true)
	_, err := p.Reserve()
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.Nil(t, p.Borrow(MaxBuf))
	require.Zero(t, p.ledger.Total())
}

// failing is a heap whose registrations fail until a Trim is asked for.
type failing struct{ heap }

func (f *failing) WantTrim() { f.err = nil }

func TestPoolTriesAgainAfterAFailedRegistration(t *testing.T) {
	p := newPool(&failing{heap{syscall.ENOMEM}}, 1<<30, true)
	require.Nil(t, p.Borrow(MaxBuf))
	p.Trim()
	releaseAll(p, []*Buf{p.Borrow(MaxBuf)})
}
