//go:build locktime

package progress

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

// mutex times its holds, for BenchmarkLockHolds.
type mutex struct {
	sync.Mutex
	since time.Time
}

func (m *mutex) Lock() {
	m.Mutex.Lock()
	m.since = time.Now()
}

func (m *mutex) TryLock() bool {
	if !m.Mutex.TryLock() {
		return false
	}
	m.since = time.Now()
	return true
}

func (m *mutex) Unlock() {
	held := int64(time.Since(m.since))
	m.Mutex.Unlock()
	holds.total.Add(held)
	holds.byLog[bits.Len64(uint64(held))].Add(1)
	for was := holds.longest.Load(); held > was && !holds.longest.CompareAndSwap(was, held); {
		was = holds.longest.Load()
	}
}

var holds struct {
	total, longest atomic.Int64
	byLog          [64]atomic.Int64 // counts, by the bit length of the nanoseconds
}

// Holds describes the holds of all shards' locks.
type Holds struct {
	Count, Long    int64 // Long counts those of 32 µs or more.
	Total, Longest time.Duration
}

// TakeHolds returns the holds since the last call.
func TakeHolds() Holds {
	h := Holds{Total: time.Duration(holds.total.Swap(0)), Longest: time.Duration(holds.longest.Swap(0))}
	for i := range holds.byLog {
		n := holds.byLog[i].Swap(0)
		h.Count += n
		if i > 15 {
			h.Long += n
		}
	}
	return h
}
