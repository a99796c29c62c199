package host

import (
	"fmt"
	"os"
)

// StealTime returns the ticks for which a hypervisor has kept this machine's processors waiting, and
// the ticks of all kinds. Both are zero where the system does not tell.
func StealTime() (stolen, total int64) {
	stat, _ := os.ReadFile("/proc/stat")
	var t [8]int64
	if _, err := fmt.Sscan(string(stat), new(string), &t[0], &t[1], &t[2], &t[3], &t[4], &t[5], &t[6], &t[7]); err != nil {
		return 0, 0
	}
	for _, ticks := range t {
		total += ticks
	}
	return t[7], total
}
