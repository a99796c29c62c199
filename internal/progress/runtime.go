package progress

import (
	"runtime"
	"time"
)

// A Runtime is the clock and the scheduler that a host runs on. The simulation has its own.
type Runtime struct {
	// Now reads the host's only clock.
	Now func() Time
	// Procs returns GOMAXPROCS, and CPUs is the number of processors.
	Procs func() int
	CPUs  int
	// YieldP lets other goroutines run, and YieldCPU other threads.
	YieldP, YieldCPU func()
	// BeforeLock, if set, is called whenever a goroutine is about to take a shard's lock.
	// The simulation holds goroutines up there, to try their orderings and to pause a process.
	BeforeLock func(*Shard)
}

// GoRuntime returns the real runtime, with a clock whose seconds begin with the wall clock's.
func GoRuntime() Runtime {
	now := time.Now()
	epoch := now.Add(-time.Second - time.Duration(now.Nanosecond()))
	return Runtime{
		Now:   func() Time { return time.Since(epoch) },
		Procs: func() int { return runtime.GOMAXPROCS(0) }, CPUs: runtime.NumCPU(),
		YieldP: runtime.Gosched, YieldCPU: yieldThread,
	}
}

// cores returns how many goroutines can run at once.
func (r *Runtime) cores() int { return min(r.Procs(), r.CPUs) }
