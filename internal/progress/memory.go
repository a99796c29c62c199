package progress

import (
	"time"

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

// WantTrim makes that a chore, which cannot come after the domain has closed.
func (m memory) WantTrim() {
	time.AfterFunc(trimPeriod, func() {
		m.Lock()
		defer m.FlushAndUnlock()
		m.Aside(m.pool.Trim)
	})
}

// WantStock has a goroutine of its own do the registering, since chores may be slow.
func (m memory) WantStock() { go m.pool.Stock() }
