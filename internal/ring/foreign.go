package ring

// Foreign makes buffers of memory that a peer lends, so that streams can keep
// them as they keep the pool's own. They count as in use in that pool.
type Foreign struct {
	pool     *Pool
	released func(*Buf)
	spare    []*Buf
}

// NewForeign has released called for each buffer that is, which must not keep it.
func NewForeign(p *Pool, released func(*Buf)) *Foreign {
	return &Foreign{pool: p, released: released}
}

// Wrap returns a buffer of the given bytes, with the tag as its Desc. It has no
// headroom, and cannot be posted.
func (f *Foreign) Wrap(bytes []byte, tag uintptr) *Buf {
	var b *Buf
	if last := len(f.spare) - 1; last >= 0 {
		b, f.spare = f.spare[last], f.spare[:last]
	} else {
		b = &Buf{home: f}
	}
	b.Bytes, b.Desc = bytes, tag
	f.pool.inUse++
	return b
}

func (f *Foreign) takeBack(b *Buf) {
	f.pool.inUse--
	f.spare = append(f.spare, b)
	f.released(b)
}
