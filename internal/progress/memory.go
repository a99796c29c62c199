package progress

import (
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// memory registers and frees the pool's regions, outside the lock as far as
// the domain allows.
type memory struct{ s *Shard }

func (m memory) Register(size int) (ring.Region, error) {
	var r ofi.Region
	var err error
	if m.s.Blocking(func() { r, err = m.s.domain.Register(size) }); err != nil {
		return ring.Region{}, err
	}
	return ring.Region{Bytes: r.Bytes(), Desc: r.Desc(), Free: func() {
		m.s.Blocking(r.Deregister)
		m.s.Unlocked(r.Unmap)
	}}, nil
}

func (m memory) WantTrim() {
	if !m.s.trim.IsSet() {
		m.s.trim.Within(trimPeriod)
	}
}

func (m memory) trim() {
	if m.s.pool.Trim() {
		m.WantTrim()
	}
}

// WantStock leaves the registering to a goroutine of its own, so that a borrower keeps the lock.
func (m memory) WantStock() {
	s := m.s
	if s.stocking {
		return
	}
	s.stocking = true
	go func() {
		s.Lock()
		defer s.Unlock()
		s.pool.Stock()
		s.stocking = false
	}()
}
