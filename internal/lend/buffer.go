// Package lend has what the calls that lend a buffer to a program's function share: buffers of
// ordinary memory, and the rule that one shows no other connection's bytes.
package lend

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// Size is large enough to fill a message, where io.Copy's buffer is not.
const Size = 128 << 10

// A Buffer is ordinary memory, for a program's code that cannot be
// lent registered memory. It needs no serializing.
type Buffer struct {
	bytes *[Size]byte
	// The first clean bytes hold none but owner's.
	owner Owner
	clean int
}

// An Owner is whoever may see the bytes in a buffer. The zero Owner is nobody.
type Owner uint64

var (
	buffers   = sync.Pool{New: func() any { return &Buffer{bytes: new([Size]byte)} }}
	lastOwner atomic.Uint64
)

// NewOwner returns an Owner like no other.
func NewOwner() Owner { return Owner(lastOwner.Add(1)) }

// Get returns a buffer, which is the caller's until Release.
func Get() *Buffer { return buffers.Get().(*Buffer) }

// Release gives b back.
func (b *Buffer) Release() { buffers.Put(b) }

// For returns up to size bytes, without any that are not the owner's.
func (b *Buffer) For(owner Owner, size int) []byte {
	size = min(size, Size)
	if b.owner != owner {
		b.owner, b.clean = owner, 0
	}
	if b.clean < size {
		clear(b.bytes[b.clean:size])
		b.clean = size
	}
	return b.bytes[:size:size]
}

// Raw returns all of b as its last user left it.
func (b *Buffer) Raw() []byte {
	b.owner = 0
	return b.bytes[:]
}

// CheckCount returns n, or an error if it cannot be a count of the bytes in a buffer of the given size.
func CheckCount(n, size int) (int, error) {
	if n < 0 || n > size {
		return 0, fmt.Errorf("the function returned %d for a buffer of %d bytes: it must return the number that it has used", n, size)
	}
	return n, nil
}
