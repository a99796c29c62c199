//go:build !linux

package ring

import "math"

// LockedLimit is moot where there is no libfabric to pin memory.
func LockedLimit() int64 { return math.MaxInt64 }

func pinnedByProcess() int64 { return 0 }
