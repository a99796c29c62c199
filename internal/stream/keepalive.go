package stream

import (
	"net"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/progress"
)

func (s *Stream) configureKeepAlive(c net.KeepAliveConfig) {
	watching := s.watchdog.watching()
	if s.watchdog.configure(c); s.ending.err == nil && (c.Enable || watching) {
		s.watchPeer()
	}
}

// watchPeer starts the watchdog, unless it runs.
func (s *Stream) watchPeer() {
	if !s.watchdog.watching() {
		s.link.Schedule(s.watchdog.start(s.shard().Now()))
	}
}

// Tick implements [ep.Stream].
func (s *Stream) Tick(now progress.Time) {
	s.tickLoans(now)
	if !s.watchdog.watching() {
		return
	}
	link := s.link.Status()
	switch verdict, next := s.watchdog.tick(now, link.Heard, link.Unacked || s.offer.waits()); verdict {
	case giveUp:
		s.fail(syscall.ETIMEDOUT)
	case sendProbe:
		s.link.Probe()
		s.link.Schedule(next)
	case waitOn:
		s.link.Schedule(next)
	case standDown:
	}
}
