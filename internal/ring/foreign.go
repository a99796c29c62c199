package ring

// Foreign makes buffers of memory that a peer lends, so that streams can keep
// them as they keep the pool's own. They count as in use in that pool.
type Foreign struct {
	pool     *Pool
	released func(offset, length int)
	spare    []*foreignBuf
}

type foreignBuf struct {
	Buf
	from   *Foreign
	offset int
}

// NewForeign has released called for each buffer that is.
func NewForeign(p *Pool, released func(offset, length int)) *Foreign {
	return &Foreign{pool: p, released: released}
}

// Wrap returns a buffer of the bytes that lie at an offset of the peer's. Only
// its Bytes and its Release may be used.
func (f *Foreign) Wrap(bytes []byte, offset int) *Buf {
	var b *foreignBuf
	if last := len(f.spare) - 1; last >= 0 {
		b, f.spare = f.spare[last], f.spare[:last]
	} else {
		b = &foreignBuf{from: f}
		b.home = b
	}
	b.Bytes, b.offset = bytes, offset
	f.pool.inUse++
	return &b.Buf
}

func (b *foreignBuf) takeBack(*Buf) {
	f := b.from
	f.pool.inUse--
	f.spare = append(f.spare, b)
	f.released(b.offset, len(b.Bytes))
}
