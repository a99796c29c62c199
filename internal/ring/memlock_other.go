//go:build !linux

package ring

import "math"

// lockedLimit is moot where there is no libfabric to pin memory.
func lockedLimit() int64 { return math.MaxInt64 }

func pinnedByProcess() int64 { return 0 }
