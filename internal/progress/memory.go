package progress

import "github.com/fabricnet/fabricnet/internal/ofi"

// memory registers and frees the pool's regions, outside the lock as far as
// the domain allows.
type memory struct{ s *Shard }

func (m memory) Register(size int) (r ofi.Region, err error) {
	m.s.Blocking(func() { r, err = m.s.domain.Register(size) })
	return r, err
}

func (m memory) Free(r ofi.Region) {
	m.s.Blocking(r.Deregister)
	m.s.Unlocked(r.Unmap)
}

func (m memory) WantTrim() { m.s.scheduleTrim() }
