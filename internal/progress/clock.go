package progress

import (
	"math"
	"math/bits"
	"time"
)

// Time is a reading of the monotonic clock. Every reading is above zero.
type Time = time.Duration

// Never is later than every reading.
const Never Time = math.MaxInt64

// Now reads the host's clock. It needs no lock.
func (s *Shard) Now() Time { return s.set.runtime.Now() }

// At converts t to the shard's clock, saturating. The zero time gives zero.
// It needs no lock.
func (s *Shard) At(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	left := time.Until(t) // It is read first, so that the result is never early.
	if left <= 0 {
		return 1
	}
	return After(s.Now(), left)
}

// After returns now + d, saturating.
func After(now Time, d time.Duration) Time { return now + min(d, Never-now) }

// Coarse returns a time in d or up to a sixteenth later, on a grid, so that
// many connections' timers share one wake-up.
func Coarse(now Time, d time.Duration) Time {
	grid := Time(1) << bits.Len64(uint64(min(max(d, 0), 16*time.Second)/32))
	return After(now, d) | (grid - 1)
}
