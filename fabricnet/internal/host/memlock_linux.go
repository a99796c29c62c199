package host

import (
	"math"

	"golang.org/x/sys/unix"
)

// LockedMemory returns the bytes that the process may lock (ulimit -l).
func LockedMemory() int64 {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil || limit.Cur > math.MaxInt64 {
		return Unlimited
	}
	return int64(limit.Cur)
}
