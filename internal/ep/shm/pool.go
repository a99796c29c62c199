package shm

import (
	"slices"

	"github.com/fabricnet/fabricnet/internal/budget"
)

// A pool has the segments of this end's own file, and charges them to the budget.
type pool struct {
	memory mapping
	ledger *budget.Ledger

	free segmentSet
	// away has the segments that the peer has yet to give back. One is back when its bit
	// in the peer's control is the same as in expected.
	away, expected segmentSet
	// recent has the large segments among them that have left since the last call of age.
	recent segmentSet
}

func newPool(system System, ledger *budget.Ledger) (*pool, error) {
	file, err := system.NewFile()
	if err != nil {
		return nil, err
	}
	p := &pool{memory: mapping{file: file}, ledger: ledger}
	if err := p.add(0); err != nil {
		file.Close()
		return nil, err
	}
	return p, nil
}

func claimOf(x extent) budget.Claim {
	_, size := x.span()
	return budget.Claim{Size: int64(size), Needed: x == 0}
}

// add gives an extent its pages before their use, so that a shortage is an error and not a signal.
func (p *pool) add(x extent) error {
	err := p.ledger.Take(claimOf(x), func() error {
		if err := p.memory.open(x); err != nil {
			return err
		}
		err := p.memory.file.Allocate(x.span())
		if err != nil {
			p.memory.drop(x)
		}
		return err
	})
	if err == nil {
		p.flipAll(x)
	}
	return err
}

func (p *pool) flipAll(x extent) {
	for s, end := x.segments(); s < end; s++ {
		p.free.flip(s)
	}
}

// grow adds the first extent that is missing, and reports whether the budget and the system have allowed that.
func (p *pool) grow() bool {
	x := extent(slices.IndexFunc(p.memory.bytes[:], func(b []byte) bool { return b == nil }))
	return x > 0 && p.memory.size()-baseSize+int(claimOf(x).Size) <= p.ledger.FairShare(false) && p.add(x) == nil
}

// takeSmall and takeLarge return the lowest free segment of their kind. That is the most likely
// to be in cache, and leaves the higher extents to be trimmed.
func (p *pool) takeSmall() (s segment, ok bool) {
	s, ok = p.free.lowest(0)
	if ok = ok && s.small(); ok {
		p.free.flip(s)
	}
	return s, ok
}

func (p *pool) takeLarge() (s segment, ok bool) {
	if s, ok = p.free.lowest(smallSegments); !ok && p.grow() {
		s, ok = p.free.lowest(smallSegments)
	}
	if ok {
		p.free.flip(s)
		p.memory.use(s)
	}
	return s, ok
}

// put takes back a segment that the peer has not been told of.
func (p *pool) put(s segment) { p.free.flip(s) }

// expect says that the peer will give s back once it has finished with it.
func (p *pool) expect(s segment) {
	p.away.flip(s)
	p.expected.flip(s)
	if !s.small() {
		p.recent.flip(s)
	}
}

// age stops counting the segments that are away as recent.
func (p *pool) age() { p.recent = segmentSet{} }

// returns gives one word of the set of the segments that the peer has given back.
func (p *pool) returns(peer *control, word int) uint64 {
	if p.away[word] == 0 {
		return 0
	}
	return p.away[word] &^ (peer.returned[word].Load() ^ p.expected[word])
}

func (p *pool) hasReturns(peer *control) bool {
	for word := range p.away {
		if p.returns(peer, word) != 0 {
			return true
		}
	}
	return false
}

// collect frees those segments. A peer that gives one back too soon spoils only the bytes that are meant for it.
func (p *pool) collect(peer *control) {
	for word := range p.away {
		back := p.returns(peer, word)
		p.away[word], p.free[word] = p.away[word]&^back, p.free[word]|back
		p.recent[word] &^= back
	}
}

// trim frees the extents that nobody has used since the last call, and returns those that it had to keep all the same.
func (p *pool) trim() (kept []extent) {
	for _, x := range p.memory.unused() {
		if !p.allFree(x) {
			kept = append(kept, x)
			continue
		}
		p.flipAll(x)
		p.ledger.Give(claimOf(x), func() {
			p.memory.drop(x)
			p.memory.file.Deallocate(x.span())
		})
	}
	return kept
}

func (p *pool) allFree(x extent) bool {
	for s, end := x.segments(); s < end; s++ {
		if !p.free.has(s) {
			return false
		}
	}
	return true
}

// close leaves the file its pages, since the peer may have yet to read them.
func (p *pool) close() {
	for x := range extent(extents) {
		if p.memory.has(x) {
			p.ledger.Give(claimOf(x), func() { p.memory.drop(x) })
		}
	}
	p.memory.close()
}
