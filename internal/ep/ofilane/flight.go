package ofilane

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

const (
	// queueTime is how long a short message may wait behind others on their way.
	// BenchmarkPingBesideUploadOnASlowPath shows the need.
	queueTime = 4 * time.Millisecond
	// A flight starts with firstFlight, which is about TCP's first, and never has less than leastFlight.
	firstFlight, leastFlight = 16 << 10, 4 << 10
)

// A flight bounds the bytes that are on their way, by the time that they take. It times
// one message at a time, and only while the bound matters.
type flight struct {
	limit        int
	posted, gone uint64 // bytes, from the start

	timed     uint64 // what posted was after the message that is being timed, or 0
	timedFrom progress.Time
	took      time.Duration // by the last one
}

func (f *flight) bytes() int { return int(f.posted - f.gone) }
func (f *flight) full() bool { return f.bytes() >= f.limit }

// add counts a message, and returns the position of its end.
func (f *flight) add(size int, now func() progress.Time) uint64 {
	f.posted += uint64(size)
	if f.timed == 0 && f.bytes() >= f.limit/2 {
		f.timed, f.timedFrom = f.posted, now()
	}
	return f.posted
}

// land says that the messages up to a position have gone, on a path with the given round trip.
func (f *flight) land(upTo uint64, now func() progress.Time, roundTrip time.Duration, most int) {
	if f.gone = max(f.gone, upTo); f.timed == 0 || f.timed > f.gone {
		return
	}
	f.timed, f.took = 0, now()-f.timedFrom
	switch allowed := 2*roundTrip + queueTime; {
	case f.took > allowed:
		f.limit = max(f.limit/2, leastFlight)
	case f.took < 2*roundTrip+queueTime/2:
		f.limit = min(2*f.limit, most)
	}
}
