package ofilane

import (
	"github.com/fabricnet/fabricnet/internal/ring"
)

// A buffer is registered memory that a lane holds.
type buffer struct {
	*ring.Buf
	home *store // It is set for one of the endpoint's own.
}

// A store has an endpoint's own buffers for one direction, while they are not in use.
type store struct{ spare []*ring.Buf }

// buffers counts what a lane holds, and finds it more.
type buffers struct {
	pool            *ring.Pool
	receives, sends store
	bytes           int
	// onLarge follows each buffer above the least size that is borrowed.
	onLarge func()
}

// own takes the endpoint's own buffers.
func (b *buffers) own(bufs []*ring.Buf) {
	b.receives.spare, b.sends.spare = bufs[:ownReceives:ownReceives], bufs[ownReceives:]
	b.bytes = len(bufs) * ring.MinBuf
}

// onlyOwn reports whether nothing is borrowed.
func (b *buffers) onlyOwn() bool { return b.bytes == (ownReceives+ownSends)*ring.MinBuf }

// get returns a buffer as near to size as can be had, or one without a Buf. Among those of
// the least size the endpoint's own come first, but for so many that it leaves.
func (b *buffers) get(size int, own *store, leave int) buffer {
	if size > ring.MinBuf {
		if buf := b.pool.Borrow(size, 2*ring.MinBuf); buf != nil {
			b.onLarge()
			return b.adopt(buf)
		}
	}
	if last := len(own.spare) - 1; last >= leave {
		buf := own.spare[last]
		own.spare = own.spare[:last]
		return buffer{buf, own}
	}
	return b.adopt(b.pool.Borrow(ring.MinBuf, ring.MinBuf))
}

// adopt counts a borrowed buffer, which may be nil, until put or lend.
func (b *buffers) adopt(buf *ring.Buf) buffer {
	if buf != nil {
		b.bytes += buf.Size()
	}
	return buffer{Buf: buf}
}

// lend stops counting a borrowed buffer that a stream is to release.
func (b *buffers) lend(buf buffer) *ring.Buf {
	b.bytes -= buf.Size()
	return buf.Buf
}

func (b *buffers) put(buf buffer) {
	switch {
	case buf.Buf == nil:
	case buf.home != nil:
		buf.home.spare = append(buf.home.spare, buf.Buf)
	default:
		b.lend(buf).Release()
	}
}

// release follows the return of all buffers that were in use.
func (b *buffers) release() {
	for _, buf := range append(b.receives.spare, b.sends.spare...) {
		buf.Release()
	}
	b.receives, b.sends, b.bytes = store{}, store{}, 0
}
