package stream

import (
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
)

// SendTimeout is how long sends may go unacknowledged when keepalive is off.
// Only tests change it.
var SendTimeout = 2 * time.Minute

const (
	// probes is how many may go unanswered, as in package net.
	probes = 9
	// minSilence leaves a kernel, which probes once a second at most, the
	// time to vouch for a paused peer.
	minSilence = 2 * time.Second
	// minInterval keeps a tiny KeepAlive from becoming a busy loop.
	minInterval = 10 * time.Millisecond
)

// watchdog notices a peer that has gone silent. It counts probes and not
// time, so a process that was itself paused blames nobody.
type watchdog struct {
	always   bool // keepalive is on; otherwise it watches only while sends are out
	interval time.Duration
	probeAt  ep.Time // zero while it is not watching
	heard    ep.Time
	misses   int
}

func (s *Stream) startWatchdog(keepAlive time.Duration) {
	s.interval = SendTimeout / (probes + 1)
	if s.always = keepAlive > 0; s.always {
		s.interval = min(max(keepAlive, minInterval), 1<<60)
		s.expectAck()
	}
}

// expectAck starts watching.
func (s *Stream) expectAck() {
	if s.probeAt == 0 {
		s.probeAt, s.misses = s.link.Now()+s.interval, 0
		s.link.Schedule(s.interval)
	}
}

// Tick implements [ep.Stream].
func (s *Stream) Tick(now ep.Time) {
	s.tickLoans(now)
	s.tickClose(now)
	if s.err == nil && s.probeAt != 0 {
		s.tickWatchdog(now)
	}
}

func (s *Stream) tickWatchdog(now ep.Time) {
	if heard := s.link.Heard(); heard > s.heard {
		s.heard, s.misses, s.probeAt = heard, 0, max(s.probeAt, heard+s.interval)
	}
	switch {
	case !s.always && !s.link.Unacked() && len(s.source) == 0:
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
