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

// roomFor reports whether n goroutines may poll at once. Go polls the network
// only on a P that has nothing to run, so they get half of the cores at most.
func roomFor(n int32, cores int) bool { return int(n) <= (cores+1)/2 }

// addPoller counts one more poller, if there is room.
func addPoller(cores int) bool {
	if !roomFor(pollers.Add(1), cores) {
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
	if !roomFor(pollers.Load()+1, s.cores) {
		return false // Turning wake-ups off and on again would cost more than a moment's polling gains.
	}
	if s.cores > 1 || now-s.parkedAt < longRun {
		return true
	}
	s.parkedAt = now
	return false
}
