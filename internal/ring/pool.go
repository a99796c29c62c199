package ring

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/budget"
)

const (
	// An arena has minArena bytes or more. The first of a size has room for
	// firstArenaBufs buffers, and later ones for as many as there are, up to maxArena.
	minArena, maxArena = budget.MinClaim, 4 << 20
	firstArenaBufs     = 4
	// No arena takes more than one part in arenaShare of what may be lent.
	arenaShare = 8

	pageSize = 4 << 10
)

// An arena is one registration, cut into buffers of one size.
type arena struct {
	pool   *Pool
	region Region
	claim  budget.Claim
	class  int
	free   []*Buf
	bufs   int
	used   bool // since the last Trim
}

// A Region is memory that a provider has registered.
type Region struct {
	Bytes []byte
	Desc  uintptr // what the provider knows it by
	Free  func()
}

// Memory is where a pool gets its arenas. Register and [Region.Free] may let other calls
// on the pool run before they return, so Borrow and Release call neither.
type Memory interface {
	Register(size int) (Region, error)
	// WantTrim asks for a Trim in a while.
	WantTrim()
	// WantStock asks for a Stock soon.
	WantStock()
}

// A Pool shares one domain's registered memory among its connections.
// Its user serializes all calls, Buf.Release included.
type Pool struct {
	memory Memory
	ledger *budget.Ledger
	pins   bool
	// open lists the arenas that have a free buffer, last freed last, so that
	// the buffer most likely to be in cache goes out first.
	open        [classes][]*arena
	bufs        [classes]int
	inUse, free int
	wanted      [classes]bool // A Borrow has found none since the last Stock.
	strained    bool          // A registration has failed since the last Trim.
}

// NewPool returns an empty pool. If pins is set, it counts against the
// locked-memory limit too.
func NewPool(m Memory, ledger *budget.Ledger, pins bool) *Pool {
	return &Pool{memory: m, ledger: ledger, pins: pins}
}

// Count returns the numbers of buffers in use and free.
func (p *Pool) Count() (inUse, free int) { return p.inUse, p.free }

// Reserve returns a MinBuf buffer that an endpoint cannot do without.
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

// Borrow returns a buffer that would make a connection faster: the largest that is free, of size
// down to least. It returns nil if there is none. It leaves some of the budget to Reserve.
func (p *Pool) Borrow(size, least int) *Buf {
	for class := classOf(size); class >= classOf(least); class-- {
		switch {
		case class == 0 && p.ledger.Unlent(p.pins) < minArena: // Its free buffers are what new endpoints live on.
		case len(p.open[class]) > 0:
			return p.take(class)
		case size > 0 && !p.strained && p.ledger.Unlent(p.pins) >= int64(p.arenaSize(class)):
			p.wanted[class], size = true, 0 // One size is enough to wait for.
			p.memory.WantStock()
		}
	}
	return nil
}

// Stock registers memory for the sizes that Borrow has lacked, until none is left.
func (p *Pool) Stock() {
	for class := 0; class >= 0; {
		if p.wanted[class] {
			if p.grow(class, false) == nil { // Buffers that have come back meanwhile will be out again at the next peak.
				p.memory.WantTrim() // The borrower may never come back.
			}
			p.wanted[class] = false
		}
		class = slices.Index(p.wanted[:], true)
	}
}

// FairShare is [budget.Ledger.FairShare] for pools like this one.
func (p *Pool) FairShare() int { return p.ledger.FairShare(p.pins) }

// strideOf returns how far apart the buffers of a class lie.
func strideOf(class int) int { return cacheLine + MinBuf<<class }

// arenaSize returns the bytes of a class's next arena.
func (p *Pool) arenaSize(class int) int {
	stride := strideOf(class)
	if class == 0 {
		return minArena // Endpoints keep these for life, so a large arena would never be free.
	}
	most := min(maxArena+maxArena/MaxBuf*cacheLine, p.ledger.Lendable(p.pins)/arenaShare, p.ledger.Unlent(p.pins))
	bufs := min(max(firstArenaBufs, p.bufs[class]), int(most)/stride)
	size := max(bufs*stride, stride, minArena)
	return (size + pageSize - 1) &^ (pageSize - 1)
}

func (p *Pool) grow(class int, needed bool) error {
	stride, size := strideOf(class), p.arenaSize(class)
	c := budget.Claim{Size: int64(size), Pins: p.pins, Needed: needed}
	var region Region
	err := p.ledger.Take(c, func() (err error) {
		region, err = p.register(size)
		return err
	})
	if err != nil {
		return err
	}

	a := &arena{pool: p, region: region, claim: c, class: class, bufs: size / stride, used: true}
	bufs := make([]Buf, a.bufs)
	for i := range bufs {
		// Backward, so that untouched pages stay at the end.
		end := (a.bufs - i) * stride
		bufs[i] = Buf{Bytes: region.Bytes[end-stride+cacheLine-Headroom : end : end], Desc: region.Desc, home: a}
		a.free = append(a.free, &bufs[i])
	}
	p.open[class] = append(p.open[class], a)
	p.bufs[class] += a.bufs
	p.free += a.bufs
	return nil
}

func (p *Pool) register(size int) (Region, error) {
	region, err := p.memory.Register(size)
	if err == nil {
		return region, nil
	}
	p.strained = true
	p.memory.WantTrim() // Only a Trim lets the pool try again.
	if errors.Is(err, syscall.ENOMEM) && p.pins {
		return Region{}, fmt.Errorf("cannot register %s more: %w", budget.FormatSize(int64(size)), budget.LockedMemoryError(p.ledger.Locks(), err))
	}
	return Region{}, err
}

func (p *Pool) take(class int) *Buf {
	open := p.open[class]
	a := open[len(open)-1]
	b := a.free[len(a.free)-1]
	a.free = a.free[:len(a.free)-1]
	if len(a.free) == 0 {
		p.open[class] = open[:len(open)-1]
	}
	a.used = true
	p.inUse++
	p.free--
	b.Reuse()
	return b
}

func (a *arena) takeBack(b *Buf) {
	p := a.pool
	a.free = append(a.free, b)
	if len(a.free) == 1 {
		p.open[a.class] = append(p.open[a.class], a)
	}
	if len(a.free) == a.bufs {
		p.memory.WantTrim()
	}
	p.inUse--
	p.free++
}

// Trim unregisters the arenas that nobody has used since the last Trim, and
// reports whether a later one might find more.
func (p *Pool) Trim() (again bool) {
	p.strained = false
	return p.drop(false)
}

// Flush unregisters every arena that is wholly free.
func (p *Pool) Flush() { p.drop(true) }

func (p *Pool) drop(all bool) (kept bool) {
	var unused []*arena
	for class := range p.open {
		p.open[class] = slices.DeleteFunc(p.open[class], func(a *arena) bool {
			if len(a.free) < a.bufs {
				return false
			}
			if a.used && !all {
				a.used, kept = false, true
				return false
			}
			unused = append(unused, a)
			p.bufs[class] -= a.bufs
			p.free -= a.bufs
			return true
		})
	}
	for _, a := range unused {
		p.ledger.Give(a.claim, a.region.Free)
	}
	return kept
}
