package budget

import (
	"fmt"
	"math"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Limit implements [MemoryLocks].
func (ProcessLocks) Limit() int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur > math.MaxInt64 || exempt() {
		return math.MaxInt64
	}
	return int64(limit.Cur)
}

// exempt reports whether the kernel waives the limit for this process.
func exempt() bool {
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	return err == nil && caps[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 && initialUserNamespace()
}

// initialUserNamespace reports whether the process's namespace maps every user id, since the
// capability counts only there. The answer is not kept, since the read fails while no descriptor is free.
func initialUserNamespace() bool {
	ids, err := os.ReadFile("/proc/self/uid_map")
	return err != nil || strings.Contains(string(ids), "4294967295")
}

// Pinned implements [MemoryLocks].
func (ProcessLocks) Pinned() int64 {
	status, _ := os.ReadFile("/proc/self/status") // Without it, the queues keep their least share.
	_, line, _ := strings.Cut(string(status), "VmPin:")
	var kib int64
	_, _ = fmt.Sscan(line, &kib)
	return kib << 10
}
