package budget

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// usableMemory returns the host's memory, or the container's limit if that is less.
func usableMemory() int64 {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host)                           // Then there seems to be none.
	memory := int64(host.Totalram) * int64(host.Unit) //nolint:gosec // No host has that much.
	for _, file := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(file)
		var limit int64
		if _, err := fmt.Sscan(string(text), &limit); err == nil {
			memory = min(memory, limit)
		}
	}
	return memory
}
