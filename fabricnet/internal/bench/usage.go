package bench

import (
	"runtime"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/host"
)

// Usage holds a process's counters.
type Usage struct {
	CPU                                                   int64 // nanoseconds
	Allocs                                                int64
	Messages, Completions, Calls, Wakeups, Sleeps, Spills int64
	Copied                                                int64 // bytes
}

func readUsage() Usage {
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	m := fabricnet.ReadMetrics()
	return Usage{
		CPU:         int64(host.CPUTime()),
		Allocs:      int64(mem.Mallocs),
		Messages:    m.MessagesSent,
		Completions: m.Completions,
		Calls:       m.Calls,
		Wakeups:     m.Wakeups,
		Sleeps:      m.Sleeps,
		Spills:      m.Spills,
		Copied:      m.BytesCopied,
	}
}

// plus returns u + k*v.
func (u Usage) plus(k int64, v Usage) Usage {
	u.CPU += k * v.CPU
	u.Allocs += k * v.Allocs
	u.Messages += k * v.Messages
	u.Completions += k * v.Completions
	u.Calls += k * v.Calls
	u.Spills += k * v.Spills
	u.Wakeups += k * v.Wakeups
	u.Sleeps += k * v.Sleeps
	u.Copied += k * v.Copied
	return u
}
