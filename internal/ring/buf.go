package ring

import (
	"math/bits"

	"github.com/fabricnet/fabricnet/internal/lend"
)

const (
	// Buffer sizes are the powers of two from MinBuf to MaxBuf.
	MinBuf = 2 << 10
	MaxBuf = 256 << 10

	// Headroom comes on top of a buffer's size, for the headers before a payload
	// of that size. The payload then starts on a cache line.
	Headroom = 32

	cacheLine = 64
	classes   = 8
)

// Fit returns the smallest buffer size that holds n bytes, or MaxBuf.
func Fit(n int) int { return MinBuf << classOf(min(max(n, MinBuf), MaxBuf)) }

func classOf(size int) int { return bits.Len(uint((size - 1) / MinBuf)) }

// A Buf is a piece of registered memory. It holds what its last user left.
type Buf struct {
	// Bytes is the headroom, and then Size bytes.
	Bytes []byte
	Desc  uintptr

	home home
	// owner is the only one whose bytes it can hold, or nobody. lastOwner is what that
	// was when the buffer last left its pool.
	owner, lastOwner lend.Owner
}

// A home is where a buffer goes back to.
type home interface{ takeBack(*Buf) }

// NewBuf returns a buffer of memory that is no pool's. Its Release calls release.
func NewBuf(bytes []byte, release func(*Buf)) *Buf {
	return &Buf{Bytes: bytes, home: homeFunc(release)}
}

type homeFunc func(*Buf)

func (f homeFunc) takeBack(b *Buf) { f(b) }

// Reuse precedes each use of a buffer. Unless ClearFor follows, it may then hold anybody's bytes.
func (b *Buf) Reuse() { b.owner, b.lastOwner = 0, b.owner }

// Size returns the size that b was asked for by.
func (b *Buf) Size() int { return len(b.Bytes) - Headroom }

// Release gives b back. No provider may still own it.
func (b *Buf) Release() { b.home.takeBack(b) }

// ClearFor removes from a buffer that has just been borrowed any bytes that
// are not the owner's. It needs no serializing.
func (b *Buf) ClearFor(owner lend.Owner) {
	if b.lastOwner != owner {
		clear(b.Bytes)
	}
	b.owner = owner
}
