package stream

import (
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// stallLog makes consecutive Close calls share their wait. http.Server closes
// its connections one by one under a mutex, and if each took a second to find
// its peer unreachable, a shutdown would take minutes.
//
// In a run, a peer that has stalled already gets no more time, and the n'th
// other one gets runGap/n: together less than another second.
type stallLog struct {
	mu           sync.Mutex
	began, ended progress.Time   // the first and the last stall of the run
	peers        map[uint64]bool // that have stalled in it
	others       int
}

func (l *stallLog) inRun(now progress.Time) bool {
	return l.began != 0 && now-l.ended <= runGap && now-l.began <= runLength
}

// patience returns how long a Close that starts now may wait without
// progress, for a peer that was last heard from at heard.
func (l *stallLog) patience(now progress.Time, peer uint64, heard progress.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch share := runGap / time.Duration(l.others+1); {
	case !l.inRun(now) || heard > l.began:
		return closePatience
	case l.peers[peer] || share < time.Millisecond: // No timer is finer than that.
		return 0
	default:
		return share
	}
}

// record notes that a Close which started at start has given up waiting.
func (l *stallLog) record(start, now progress.Time, peer uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case start < l.began && l.inRun(now): // It ran beside the first, and delayed nobody.
	case !l.inRun(start):
		l.began, l.peers, l.others = now, make(map[uint64]bool), 0
	case !l.peers[peer]:
		l.others++
	}
	l.ended, l.peers[peer] = now, true
}
