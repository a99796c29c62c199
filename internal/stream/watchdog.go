package stream

import (
	"cmp"
	"net"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

const (
	// probes is how many may go unanswered, as in package net.
	probes = 9
	// minProbes is how many it takes to ask the peer's process, then its host, and to hear back.
	minProbes = 4
	// minSilence leaves a kernel, which probes once a second at most, the
	// time to vouch for a paused peer.
	minSilence = 2 * time.Second
	// minInterval keeps a tiny KeepAlive from becoming a busy loop.
	minInterval = 10 * time.Millisecond
	// maxInterval keeps a huge one from overflowing the clock.
	maxInterval = 1 << 60
	// sendTimeout is how long sends may go unacknowledged when keepalive is off.
	sendTimeout = 2 * time.Minute
)

// A watchdog notices a peer that has gone silent. It counts probes and not
// time, so a process that was itself paused blames nobody.
type watchdog struct {
	config net.KeepAliveConfig // Without it, it watches only while sends are out.

	// These follow from that.
	idle, interval time.Duration
	maxMisses      int

	probeAt progress.Time // It is zero while nothing is watched.
	heard   progress.Time
	misses  int
}

// keepAliveFor returns the settings for a Config.KeepAlive.
func keepAliveFor(period time.Duration) net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: period >= 0, Idle: max(period, 0), Interval: max(period, 0)}
}

func (w *watchdog) enabled() bool  { return w.config.Enable }
func (w *watchdog) watching() bool { return w.probeAt != 0 }

// configure takes a zero field for the default, and leaves a negative one as it is. After a change
// it watches nothing. A program that repeats its settings must still notice a dead peer.
func (w *watchdog) configure(given net.KeepAliveConfig) {
	c := net.KeepAliveConfig{
		Enable: given.Enable, Idle: updated(w.config.Idle, given.Idle, defaultKeepAlive),
		Interval: updated(w.config.Interval, given.Interval, defaultKeepAlive), Count: updated(w.config.Count, given.Count, probes),
	}
	if c == w.config {
		return
	}
	if w.config, w.probeAt = c, 0; !c.Enable {
		c.Idle, c.Interval, c.Count = sendTimeout/(probes+1), sendTimeout/(probes+1), probes
	}
	w.idle, w.interval = min(c.Idle, maxInterval), min(c.Interval, maxInterval)
	if c.Count < minProbes { // The time to the last stays the same.
		w.interval = w.interval / minProbes * time.Duration(c.Count)
	}
	w.idle, w.interval = max(w.idle, minInterval), max(w.interval, minInterval)
	w.maxMisses = max(c.Count, minProbes, int(minSilence/w.interval))
}

func updated[T int | time.Duration](was, given, fallback T) T {
	if given < 0 {
		return was
	}
	return cmp.Or(given, fallback)
}

// start begins to watch, and returns when to tick.
func (w *watchdog) start(now progress.Time) time.Duration {
	w.probeAt, w.misses = now+w.idle, 0
	return w.idle
}

// A verdict is what a watchdog asks for.
type verdict uint8

const (
	waitOn verdict = iota
	sendProbe
	giveUp
	standDown
)

// tick takes when the peer was last heard, and whether sends are out. It returns what to do, and when to tick again.
func (w *watchdog) tick(now, heard progress.Time, sending bool) (v verdict, next time.Duration) {
	if heard > w.heard {
		w.heard, w.misses, w.probeAt = heard, 0, max(w.probeAt, heard+w.idle)
	}
	switch {
	case !w.config.Enable && !sending:
		w.probeAt = 0
		return standDown, 0
	case now < w.probeAt:
		return waitOn, w.probeAt - now
	case w.misses >= w.maxMisses:
		return giveUp, 0
	}
	w.misses++
	w.probeAt = now + w.interval
	return sendProbe, w.interval
}
