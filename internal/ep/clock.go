package ep

import (
	"math"
	"math/bits"
	"time"
)

// Time is a reading of the monotonic clock. Every reading is above zero.
type Time = time.Duration

const never Time = math.MaxInt64

var epoch = time.Now().Add(-time.Nanosecond)

// Now reads the clock.
func Now() Time { return time.Since(epoch) }

// At converts t, saturating. The zero time gives zero.
func At(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	left := time.Until(t) // First, so that the result is never early.
	if left <= 0 {
		return 1
	}
	return after(Now(), left)
}

func after(now Time, d time.Duration) Time { return now + min(d, never-now) }

// coarse returns a time in d or up to a sixteenth later, on a grid, so that
// many connections' timers share one wake-up.
func coarse(now Time, d time.Duration) Time {
	grid := Time(1) << bits.Len64(uint64(min(max(d, 0), 16*time.Second)/32))
	return after(now, d) | (grid - 1)
}
