package ring

import (
	"errors"
	"fmt"
	"slices"
	"sync"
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

// Memory is where a pool gets its arenas.
type Memory interface {
	// Register and [Region.Free] are called without the pool's lock.
	Register(size int) (Region, error)
	// WantTrim asks for a Trim in a while, and WantStock for a Stock soon. Neither may wait.
	WantTrim()
	WantStock()
}

// A Pool shares one domain's registered memory among its connections. Reserve, Stock, Trim and Flush
// are slow, so no shard's lock may be held for them. The pool has a lock of its own, since a connection
// that has moved to another shard may still release its buffers.
type Pool struct {
	memory Memory
	ledger *budget.Ledger
	pins   bool

	mu sync.Mutex // The mutex guards the rest.
	// open lists the arenas that have a free buffer, last freed last, so that
	// the buffer most likely to be in cache goes out first.
	open        [classes][]*arena
	bufs        [classes]int
	inUse, free int
	wanted      [classes]bool // A Borrow has found none since the last Stock.
	stocking    bool          // A Stock has been asked for, and has not ended.
	trimming    bool          // So has a Trim.
	strained    bool          // A registration has failed since the last Trim.
}

// NewPool returns an empty pool. If pins is set, it counts against the
// locked-memory limit too.
func NewPool(m Memory, ledger *budget.Ledger, pins bool) *Pool {
	return &Pool{memory: m, ledger: ledger, pins: pins}
}

// Count returns the numbers of buffers in use and free.
func (p *Pool) Count() (inUse, free int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inUse, p.free
}

// Stocking reports whether memory is being registered for borrowers.
func (p *Pool) Stocking() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stocking
}

func (p *Pool) wantTrim() {
	if !p.trimming {
		p.trimming = true
		p.memory.WantTrim()
	}
}

// Reserve returns n buffers of MinBuf that an endpoint cannot do without.
func (p *Pool) Reserve(n int) (bufs []*Buf, err error) {
	for {
		p.mu.Lock()
		for len(bufs) < n && len(p.open[0]) > 0 {
			bufs = append(bufs, p.take(0))
		}
		if len(bufs) == n { // Another goroutine may have got the arena that this one could not.
			err = nil
		}
		p.mu.Unlock()
		for err != nil && len(bufs) > 0 {
			bufs[0].Release()
			bufs = bufs[1:]
		}
		if len(bufs) == n || err != nil {
			return bufs, err
		}
		if first := p.grow(0, minArena, true); first != nil {
			if p.Flush(); p.grow(0, minArena, true) != nil {
				err = first
			}
		}
	}
}

// Borrow returns a buffer that would make a connection faster: the largest that is free, of size
// down to least. It returns nil if there is none. It leaves some of the budget to Reserve.
func (p *Pool) Borrow(size, least int) *Buf {
	p.mu.Lock()
	defer p.mu.Unlock()
	for class := classOf(size); class >= classOf(least); class-- {
		switch {
		case class == 0 && p.ledger.Unlent(p.pins) < minArena: // Its free buffers are what new endpoints live on.
		case len(p.open[class]) > 0:
			return p.take(class)
		case size > 0 && !p.strained && p.ledger.Unlent(p.pins) >= int64(p.arenaSize(class)):
			p.wanted[class], size = true, 0 // One size is enough to wait for.
			if !p.stocking {
				p.stocking = true
				p.memory.WantStock()
			}
		}
	}
	return nil
}

// Stock registers memory for the sizes that Borrow has lacked, until none is left.
func (p *Pool) Stock() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for class := slices.Index(p.wanted[:], true); class >= 0; class = slices.Index(p.wanted[:], true) {
		size := p.arenaSize(class)
		p.mu.Unlock()
		err := p.grow(class, size, false)
		p.mu.Lock()
		if p.wanted[class] = false; err == nil { // Buffers that have come back meanwhile will be out again at the next peak.
			p.wantTrim() // The borrower may never come back.
		}
	}
	p.stocking = false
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

// grow adds an arena. It takes the lock.
func (p *Pool) grow(class, size int, needed bool) error {
	stride := strideOf(class)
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
	p.mu.Lock()
	defer p.mu.Unlock()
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
	p.mu.Lock()
	defer p.mu.Unlock()
	p.strained = true
	p.wantTrim() // Only a Trim lets the pool try again.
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
	p.mu.Lock()
	defer p.mu.Unlock()
	a.free = append(a.free, b)
	if len(a.free) == 1 {
		p.open[a.class] = append(p.open[a.class], a)
	}
	if len(a.free) == a.bufs {
		p.wantTrim()
	}
	p.inUse--
	p.free++
}

// Trim unregisters the arenas that nobody has used since the last Trim.
func (p *Pool) Trim() { p.drop(false) }

// Flush unregisters every arena that is wholly free.
func (p *Pool) Flush() { p.drop(true) }

func (p *Pool) drop(all bool) {
	for _, a := range p.takeUnused(all) {
		p.ledger.Give(a.claim, a.region.Free)
	}
}

func (p *Pool) takeUnused(all bool) (unused []*arena) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.strained, p.trimming = p.strained && all, p.trimming && all
	for class := range p.open {
		p.open[class] = slices.DeleteFunc(p.open[class], func(a *arena) bool {
			if len(a.free) < a.bufs {
				return false
			}
			if a.used && !all {
				a.used = false
				p.wantTrim()
				return false
			}
			unused = append(unused, a)
			p.bufs[class] -= a.bufs
			p.free -= a.bufs
			return true
		})
	}
	return unused
}
