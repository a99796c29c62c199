package stream

import (
	"net"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// watchdog notices a peer that has gone silent. It counts probes and not
// time, so a process that was itself paused blames nobody.
type watchdog struct {
	keepAlive net.KeepAliveConfig // Without it, it watches only while sends are out.

	// These follow from those.
	idle, interval time.Duration
	maxMisses      int

	probeAt progress.Time // It is zero while nothing is watched.
	heard   progress.Time
	misses  int
}

func (s *Stream) startWatchdog(keepAlive time.Duration) {
	period := keepAlive
	if keepAlive < 0 {
		period = defaultKeepAlive
	}
	s.keepAlive = net.KeepAliveConfig{Enable: keepAlive > 0, Idle: period, Interval: period, Count: probes}
	s.restartWatchdog()
}

// restartWatchdog follows a change of its settings.
func (s *Stream) restartWatchdog() {
	c, watching := s.keepAlive, s.probeAt != 0
	if !c.Enable {
		c.Idle, c.Interval, c.Count = sendTimeout/(probes+1), sendTimeout/(probes+1), probes
	}
	s.idle, s.interval = min(c.Idle, maxInterval), min(c.Interval, maxInterval)
	if c.Count < minProbes { // The time to the last stays the same.
		s.interval = s.interval / minProbes * time.Duration(c.Count)
	}
	s.idle, s.interval = max(s.idle, minInterval), max(s.interval, minInterval)
	s.maxMisses = max(c.Count, minProbes, int(minSilence/s.interval))
	s.probeAt = 0
	if s.err == nil && (c.Enable || watching) {
		s.expectAck()
	}
}

// expectAck starts watching.
func (s *Stream) expectAck() {
	if s.probeAt == 0 {
		s.probeAt, s.misses = s.shard.Now()+s.idle, 0
		s.link.Schedule(s.idle)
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
		s.heard, s.misses, s.probeAt = heard, 0, max(s.probeAt, heard+s.idle)
	}
	switch {
	case !s.keepAlive.Enable && !link.Unacked && len(s.source) == 0 && s.wanted == 0:
		s.probeAt = 0
		return
	case now < s.probeAt:
	case s.misses >= s.maxMisses:
		s.fail(syscall.ETIMEDOUT)
		return
	default:
		s.misses++
		s.probeAt = now + s.interval
		s.link.Probe()
	}
	s.link.Schedule(s.probeAt - now)
}
