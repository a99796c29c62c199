package stream

import (
	"sync/atomic"

	"github.com/fabricnet/fabricnet/internal/budget"
)

// A Set is what the streams of one host share.
type Set struct {
	budget   *budget.Budget
	pressure reviewer
	stalls   stallLog
	opened   atomic.Uint64
}

// NewSet returns the set for the only host that has the budget.
func NewSet(b *budget.Budget) *Set {
	set := &Set{budget: b}
	b.Windows.OnEase(set.pressure.eased)
	return set
}

func (set *Set) nextSerial() uint64 { return set.opened.Add(1) }
