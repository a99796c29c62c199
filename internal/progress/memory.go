package progress

import (
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// memory is the shard as its pool sees it. It implements [ring.Memory].
type memory struct{ *Shard }

func (m memory) Register(size int) (ring.Region, error) {
	var r ofi.Region
	var err error
	if m.Call(func() { r, err = m.domain.Register(size) }); err != nil {
		return ring.Region{}, err
	}
	return ring.Region{Bytes: r.Bytes(), Desc: r.Desc(), Free: func() {
		m.Call(r.Deregister)
		r.Unmap()
	}}, nil
}

func (m memory) WantTrim() {
	if !m.trim.IsSet() {
		m.trim.Within(trimPeriod)
	}
}

// WantStock has a goroutine of its own do the registering, since chores may be slow.
func (m memory) WantStock() { go m.pool.Stock() }
