//go:build !linux

package budget

import "math"

// Limit implements [MemoryLocks]. This system has no libfabric to pin memory.
func (ProcessLocks) Limit() int64 { return math.MaxInt64 }

// Pinned implements [MemoryLocks].
func (ProcessLocks) Pinned() int64 { return 0 }
