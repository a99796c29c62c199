package budget

import (
	"fmt"
	"math"
	"syscall"
)

// MemoryLocks is what the kernel says about the memory that a process pins.
type MemoryLocks interface {
	// Limit returns how much may be pinned, which is [math.MaxInt64] if there is no limit.
	Limit() int64
	// Pinned returns the bytes that adapters have pinned, for buffers and for queues.
	Pinned() int64
}

// ProcessLocks is the [MemoryLocks] of the running process.
type ProcessLocks struct{}

// LockedMemoryError adds the locked-memory limit to err, as the likely cause of a failure to pin memory.
func LockedMemoryError(locks MemoryLocks, err error) error {
	limit := locks.Limit()
	if limit == math.MaxInt64 {
		return err
	}
	return limitError{fmt.Errorf("the locked-memory limit (RLIMIT_MEMLOCK) of %s is reached: "+
		"raise it with ulimit -l, systemd's LimitMEMLOCK or the capability IPC_LOCK: %w", FormatSize(limit), err)}
}

// CheckLocked returns an error if the locked-memory limit has no room for a first endpoint.
func CheckLocked(locks MemoryLocks) error {
	if limit := locks.Limit(); limit-limit/queueParts < MinClaim {
		return LockedMemoryError(locks, syscall.ENOMEM)
	}
	return nil
}
