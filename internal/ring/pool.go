package ring

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// Buffer sizes are the powers of two from MinBuf to MaxBuf.
const (
	MinBuf = 2 << 10
	MaxBuf = 256 << 10

	classes = 8
	// minSlab is the least that is registered at once, in whole pages.
	minSlab = 64 << 10
)

// Fit returns the smallest buffer size that holds n bytes, or MaxBuf.
func Fit(n int) int { return MinBuf << classOf(min(max(n, MinBuf), MaxBuf)) }

func classOf(size int) int { return bits.Len(uint((size - 1) / MinBuf)) }

// A Buf is a piece of registered memory. It holds what its last user left.
type Buf struct {
	Bytes []byte
	Desc  uintptr
	slab  *slab
}

// A slab is one registration, cut into buffers of one size.
type slab struct {
	pool   *Pool
	region ofi.Region
	class  int
	free   []*Buf
	bufs   int
	used   bool // since the last Trim
}

// Memory is where a pool gets its slabs. Its methods may let other calls on the
// pool run before they return.
type Memory interface {
	Register(size int) (ofi.Region, error)
	Free(ofi.Region)
}

// A Pool shares one domain's registered memory among its connections.
// Its user serializes all calls, Buf.Release included.
type Pool struct {
	memory Memory
	pins   bool
	// open lists the slabs that have a free buffer, last freed last, so that
	// the buffer most likely to be in cache goes out first.
	open        [classes][]*slab
	inUse, free int
	strained    bool // a registration has failed since the last Trim
}

// NewPool returns an empty pool. If pins is set, it counts against the
// locked-memory limit too.
func NewPool(m Memory, pins bool) *Pool { return &Pool{memory: m, pins: pins} }

// Count returns the numbers of buffers in use and free.
func (p *Pool) Count() (inUse, free int) { return p.inUse, p.free }

// Reserve returns a MinBuf buffer that a connection cannot do without.
func (p *Pool) Reserve() (*Buf, error) {
	if len(p.open[0]) == 0 {
		if err := p.grow(0, true); err != nil {
			p.Flush()
			if p.grow(0, true) != nil {
				return nil, err
			}
		}
	}
	return p.take(0), nil
}

// Borrow returns a buffer of the given size that would make a connection
// faster, or nil. It leaves half of the budget to Reserve.
func (p *Pool) Borrow(size int) *Buf {
	class := classOf(size)
	if class == 0 && !budget().underHalf(0, p.pins) {
		return nil // Its free buffers are what new connections live on.
	}
	if len(p.open[class]) == 0 && (p.strained || p.grow(class, false) != nil) {
		return nil
	}
	return p.take(class)
}

// Lendable returns how many bytes all pools like this one may lend together.
func (p *Pool) Lendable() int64 {
	u := ReadUsage()
	if p.pins {
		return u.PinnedLimit / 2
	}
	return u.Limit / 2
}

func (p *Pool) grow(class int, needed bool) error {
	bufSize := MinBuf << class
	size := max(minSlab, bufSize)
	if err := budget().take(size, p.pins, needed); err != nil {
		return err
	}
	region, err := p.memory.Register(size)
	if err != nil {
		budget().give(size, p.pins)
		p.strained = true
		if errors.Is(err, syscall.ENOMEM) && p.pins {
			return fmt.Errorf("cannot register %s more: %w", formatSize(int64(size)), LockedMemoryError(err))
		}
		return err
	}

	s := &slab{pool: p, region: region, class: class, bufs: size / bufSize}
	bufs := make([]Buf, s.bufs)
	for i := range bufs {
		// Backward, so that untouched pages stay at the end.
		at := size - (i+1)*bufSize
		bufs[i] = Buf{region.Bytes()[at : at+bufSize : at+bufSize], region.Desc(), s}
		s.free = append(s.free, &bufs[i])
	}
	p.open[class] = append(p.open[class], s)
	p.free += s.bufs
	return nil
}

func (p *Pool) take(class int) *Buf {
	open := p.open[class]
	s := open[len(open)-1]
	b := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	if len(s.free) == 0 {
		p.open[class] = open[:len(open)-1]
	}
	s.used = true
	p.inUse++
	p.free--
	return b
}

// Release returns b to its pool. No provider may still own it.
func (b *Buf) Release() {
	s, p := b.slab, b.slab.pool
	s.free = append(s.free, b)
	if len(s.free) == 1 {
		p.open[s.class] = append(p.open[s.class], s)
	}
	p.inUse--
	p.free++
}

// Trim unregisters the slabs that nobody has used since the last Trim, and
// reports whether a later one might find more.
func (p *Pool) Trim() (again bool) {
	p.strained = false
	return p.drop(false)
}

// Flush unregisters every slab that is wholly free.
func (p *Pool) Flush() { p.drop(true) }

func (p *Pool) drop(all bool) (kept bool) {
	var unused []ofi.Region
	for class := range p.open {
		p.open[class] = slices.DeleteFunc(p.open[class], func(s *slab) bool {
			if len(s.free) < s.bufs {
				return false
			}
			if s.used && !all {
				s.used, kept = false, true
				return false
			}
			unused = append(unused, s.region)
			p.free -= s.bufs
			return true
		})
	}
	for _, region := range unused {
		size := len(region.Bytes())
		p.memory.Free(region)
		budget().give(size, p.pins)
	}
	return kept
}
