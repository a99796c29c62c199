package ring

import (
	"sync"
	"sync/atomic"
)

// PlainSize is large enough to fill a message, where io.Copy's buffer is not.
const PlainSize = 128 << 10

// A Plain is a buffer of ordinary memory, for a program's code that cannot be
// lent registered memory. It needs no serializing.
type Plain struct {
	bytes *[PlainSize]byte
	// The first clean bytes hold none but owner's.
	owner Owner
	clean int
}

// An Owner is whoever may see the bytes in a buffer. The zero Owner is nobody.
type Owner uint64

var (
	plains    = sync.Pool{New: func() any { return &Plain{bytes: new([PlainSize]byte)} }}
	lastOwner atomic.Uint64
)

// NewOwner returns an Owner like no other.
func NewOwner() Owner { return Owner(lastOwner.Add(1)) }

// GetPlain returns a buffer, which is the caller's until Release.
func GetPlain() *Plain { return plains.Get().(*Plain) }

// Release gives p back.
func (p *Plain) Release() { plains.Put(p) }

// For returns up to size bytes, without any that are not the owner's.
func (p *Plain) For(owner Owner, size int) []byte {
	size = min(size, PlainSize)
	if p.owner != owner {
		p.owner, p.clean = owner, 0
	}
	if p.clean < size {
		clear(p.bytes[p.clean:size])
		p.clean = size
	}
	return p.bytes[:size:size]
}

// Raw returns all of p as its last user left it.
func (p *Plain) Raw() []byte {
	p.owner = 0
	return p.bytes[:]
}
