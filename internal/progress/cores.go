package progress

import (
	"runtime"
	"sync/atomic"
)

// usableCores returns how many goroutines can run at once. It takes the
// scheduler's lock, so a shard asks for it once in coresPeriod.
func usableCores() int { return min(runtime.GOMAXPROCS(0), runtime.NumCPU()) }

// pollers counts the goroutines, in all shards, that have polled for longer
// than freePolling or have yielded.
var pollers atomic.Int32

// addPoller reports whether there is room for one more. Go polls the network
// only on a P that has nothing to run, so pollers get half of the cores at most.
func addPoller(cores int) bool {
	if int(pollers.Add(1)) > (cores+1)/2 {
		removePoller()
		return false
	}
	return true
}

func removePoller() { pollers.Add(-1) }

// mayPoll reports whether a run may begin. With one P, pollers take turns with
// Go's own: one wait in each longRun parks.
func (s *Shard) mayPoll(now Time) bool {
	if s.cores == 0 || now-s.coresAt > coresPeriod {
		s.cores, s.coresAt = usableCores(), now
	}
	if s.cores > 1 || now-s.parkedAt < longRun {
		return true
	}
	s.parkedAt = now
	return false
}
