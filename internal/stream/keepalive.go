package stream

import (
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// watchdog notices a peer that has gone silent. It counts probes and not
// time, so a process that was itself paused blames nobody.
type watchdog struct {
	always   bool // Keepalive is on. Otherwise it watches only while sends are out.
	interval time.Duration
	probeAt  progress.Time // It is zero while nothing is watched.
	heard    progress.Time
	misses   int
}

func (s *Stream) startWatchdog(keepAlive, sendTimeout time.Duration) {
	s.interval = sendTimeout / (probes + 1)
	s.always = keepAlive > 0
	if s.always {
		s.interval = min(max(keepAlive, minInterval), 1<<60)
		s.expectAck()
	}
}

// expectAck starts watching.
func (s *Stream) expectAck() {
	if s.probeAt == 0 {
		s.probeAt, s.misses = s.shard.Now()+s.interval, 0
		s.link.Schedule(s.interval)
	}
}

// Tick implements [ep.Stream].
func (s *Stream) Tick(now progress.Time) {
	s.tickLoans(now)
	s.tickClose(now)
	if s.err == nil && s.probeAt != 0 {
		s.tickWatchdog(now)
	}
}

func (s *Stream) tickWatchdog(now progress.Time) {
	link := s.link.Status()
	if heard := link.Heard; heard > s.heard {
		s.heard, s.misses, s.probeAt = heard, 0, max(s.probeAt, heard+s.interval)
	}
	switch {
	case !s.always && !link.Unacked && len(s.source) == 0 && s.wanted == 0:
		s.probeAt = 0
		return
	case now < s.probeAt:
	case s.misses >= max(probes, int(minSilence/s.interval)):
		s.fail(syscall.ETIMEDOUT)
		return
	default:
		s.misses++
		s.probeAt = now + s.interval
		s.link.Probe()
	}
	s.link.Schedule(s.probeAt - now)
}
