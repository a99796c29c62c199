package bench

import (
	"math"
	"math/bits"
	"time"
)

const (
	// precision is the number of bits kept after a duration's leading one,
	// for an error below 0.4%.
	precision = 7
	// rangeBits covers durations up to about a minute.
	rangeBits = 36
)

// A Histogram counts durations in fixed space, so that the timed loops never
// allocate.
type Histogram struct {
	count   int
	buckets [(rangeBits - precision + 1) << precision]uint32
}

// Add counts one operation that took d.
func (h *Histogram) Add(d time.Duration) {
	ns := uint64(min(max(d, 0), 1<<rangeBits-1))
	shift := max(bits.Len64(ns)-precision-1, 0)
	h.buckets[shift<<precision+int(ns>>shift)]++
	h.count++
}

// take moves other's counts to h.
func (h *Histogram) take(other *Histogram) {
	for i, n := range &other.buckets {
		h.buckets[i] += n
	}
	h.count += other.count
	*other = Histogram{}
}

// quantile returns the middle of the bucket that holds the q-quantile.
func (h *Histogram) quantile(q float64) time.Duration {
	rank := int(math.Ceil(q * float64(h.count)))
	for i, n := range &h.buckets {
		if rank -= int(n); rank <= 0 {
			shift := max(i>>precision-1, 0)
			return time.Duration(i-shift<<precision)<<shift + time.Duration(1)<<shift/2
		}
	}
	return 0
}

// Sample describes the operations that were counted.
func (h *Histogram) Sample(elapsed time.Duration) Sample {
	return Sample{Ops: h.count, Elapsed: elapsed, P50: h.quantile(0.5), P99: h.quantile(0.99)}
}
