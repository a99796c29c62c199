package progress

import "golang.org/x/sys/unix"

// yieldThread lets another thread have this CPU. The call is raw because the
// runtime would take a long one for a blocked thread, and wake another to replace it.
func yieldThread() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
