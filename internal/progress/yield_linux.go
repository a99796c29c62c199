package progress

import "golang.org/x/sys/unix"

// YieldThread lets another thread have this CPU. Unlike runtime.Gosched, it
// wakes no other thread of this process.
func YieldThread() { _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
