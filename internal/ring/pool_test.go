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

// heap registers ordinary memory, or fails with err. It counts its calls.
type heap struct {
	err                          error
	registrations, trims, stocks int
}

func (h *heap) Register(size int) (Region, error) {
	h.registrations++
	return Region{Bytes: make([]byte, size), Free: func() {}}, h.err
}

func (h *heap) WantTrim()  { h.trims++ }
func (h *heap) WantStock() { h.stocks++ }

func newPool(m Memory, limit int64, pins bool) *Pool {
	b := budget.New(budget.ProcessLocks{})
	b.SetLimit(limit)
	return NewPool(m, &b.Registered, pins)
}

// borrow is Borrow for a caller that waits for the pool to be stocked.
func borrow(p *Pool, size int) *Buf {
	if b := p.Borrow(size, size); b != nil {
		return b
	}
	p.Stock()
	return p.Borrow(size, size)
}

func borrowAll(p *Pool, size int) (bufs []*Buf) {
	for b := borrow(p, size); b != nil; b = borrow(p, size) {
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
	p := newPool(new(heap), 7<<20, false)
	var own []*Buf
	for range 200 {
		bufs, err := p.Reserve(8)
		require.NoError(t, err)
		own = append(own, bufs...)
	}
	left := 7<<20 - p.ledger.Total()
	lent := borrowAll(p, 128<<10)
	require.InDelta(t, 0.7, float64(len(lent)*128<<10)/float64(left), 0.05)
	releaseAll(p, append(own, lent...))
}

func TestBorrowTakesTheLargestThatIsFreeAndLeavesRegisteringToStock(t *testing.T) {
	h := new(heap)
	p := newPool(h, 1<<30, false)
	require.Nil(t, p.Borrow(64<<10, MinBuf))
	require.Equal(t, heap{stocks: 1}, *h)
	p.Stock()
	require.Equal(t, heap{stocks: 1, registrations: 1, trims: 1}, *h, "it stocks one size, which may never be used")

	require.Nil(t, p.Borrow(MaxBuf, 128<<10))
	smaller := p.Borrow(MaxBuf, MinBuf)
	require.Equal(t, 64<<10, smaller.Size())
	p.Stock()
	full := p.Borrow(MaxBuf, MinBuf)
	require.Equal(t, MaxBuf, full.Size())
	require.Equal(t, 2, h.registrations)
	releaseAll(p, []*Buf{smaller, full})
}

func TestLargeBuffersComeInArenasAndAlignTheirPayloads(t *testing.T) {
	h := new(heap)
	p := newPool(h, 1<<30, false)
	var bufs []*Buf
	for range 32 {
		b := borrow(p, MaxBuf)
		require.Len(t, b.Bytes[Headroom:], MaxBuf)
		require.Zero(t, uintptr(unsafe.Pointer(&b.Bytes[Headroom]))%64)
		bufs = append(bufs, b)
	}
	require.LessOrEqual(t, h.registrations, 4)
	releaseAll(p, bufs)
}

func TestBufferIsClearedUnlessOnlyItsOwnerHasUsedIt(t *testing.T) {
	p := newPool(new(heap), 1<<30, false)
	defer p.Flush()
	// use returns the byte that it finds, and leaves its own.
	use := func(owner lend.Owner) byte {
		b := borrow(p, MaxBuf)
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
	p := newPool(new(heap), 1<<20, false)
	bufs := borrowAll(p, 64<<10)
	require.InDelta(t, 768<<10, p.ledger.Total(), 68<<10)
	lent := len(bufs)

	own, err := p.Reserve(2)
	for ; err == nil; own, err = p.Reserve(2) {
		bufs = append(bufs, own...)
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
	p.Trim()
	require.Equal(t, registered, p.ledger.Total(), "arenas that were just in use stay for a period")
	p.Trim()
	require.Zero(t, p.ledger.Total())
}

func TestFailedRegistrationTakesNothingFromTheBudget(t *testing.T) {
	p := newPool(&heap{err: syscall.ENOMEM}, 1<<30, true)
	_, err := p.Reserve(1)
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.Nil(t, borrow(p, MaxBuf))
	require.Zero(t, p.ledger.Total())
}

func TestPoolTriesAgainOnlyAfterATrim(t *testing.T) {
	h := &heap{err: syscall.ENOMEM}
	p := newPool(h, 1<<30, true)
	require.Nil(t, borrow(p, MaxBuf))
	h.err = nil
	require.Nil(t, borrow(p, MaxBuf))
	require.Equal(t, heap{stocks: 1, registrations: 1, trims: 1}, *h)
	p.Trim()
	b := borrow(p, MaxBuf)
	require.NotNil(t, b)
	releaseAll(p, []*Buf{b})
}
