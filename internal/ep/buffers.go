package ep

import (
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// Every channel owns these buffers of the least size for life, so it works
// however full the pool is. All others are borrowed.
const (
	ownReceives = 6
	ownSends    = 2
)

// A slot is a buffer that is posted, or about to be.
type slot struct {
	buf  *ring.Buf
	own  bool // one of the channel's own, not borrowed
	done bool
	len  int
	code ofi.Code
}

func (c *channel) releaseBuffers() {
	for c.receives.Len() > 0 {
		c.putBack(c.receives.Pop(), &c.spareReceives)
	}
	for c.sends.Len() > 0 {
		c.putBack(c.sends.Pop(), &c.spareSends)
	}
	c.putBack(c.unsent, &c.spareSends)
	for _, buf := range append(c.spareReceives, c.spareSends...) {
		buf.Release()
	}
	c.unsent, c.spareReceives, c.spareSends, c.ringBytes = slot{}, nil, nil, 0
}

// borrow returns the largest buffer to be had of size down to least, or nil.
func (c *channel) borrow(size, least int) *ring.Buf {
	for ; size >= least; size /= 2 {
		if buf := c.shard.pool.Borrow(size); buf != nil {
			c.ringBytes += size
			c.setGrown(true)
			return buf
		}
	}
	return nil
}

func takeOwn(spare *[]*ring.Buf) slot {
	last := len(*spare) - 1
	if last < 0 {
		return slot{}
	}
	buf := (*spare)[last]
	*spare = (*spare)[:last]
	return slot{buf: buf, own: true}
}

func (c *channel) putBack(s slot, spare *[]*ring.Buf) {
	switch {
	case s.buf == nil:
	case s.own:
		*spare = append(*spare, s.buf)
	default:
		c.ringBytes -= len(s.buf.Bytes)
		s.buf.Release()
	}
}
