package ep

import "golang.org/x/sys/unix"

// yieldThread lets another thread have this CPU. Unlike runtime.Gosched, it
// wakes no other thread of this process.
func yieldThread() { _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
