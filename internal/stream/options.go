package stream

import (
	"cmp"
	"net"
	"time"
)

// set changes an option, with the lock.
func (s *Stream) set(change func()) error {
	s.shard.Lock()
	defer s.shard.Unlock()
	if s.closed.Load() {
		return net.ErrClosed
	}
	change()
	return nil
}

// SetLinger sets how Close treats undelivered data, as net.TCPConn's does.
func (s *Stream) SetLinger(sec int) error {
	return s.set(func() { s.linger = min(sec, 1<<30) })
}

// SetNoDelay says whether short writes go out at once even in a burst.
func (s *Stream) SetNoDelay(noDelay bool) error {
	return s.set(func() {
		s.noDelay = noDelay
		if noDelay {
			s.sendHeld()
		}
	})
}

// SetReadBuffer fixes the size of the window, as far as memory allows.
func (s *Stream) SetReadBuffer(bytes int) error {
	return s.set(func() { s.fixWindow(bytes) })
}

// SetWriteBuffer sets the most bytes that Write queues.
func (s *Stream) SetWriteBuffer(bytes int) error {
	return s.set(func() {
		s.maxQueue = max(bytes, smallChunk)
		s.wakeWriter()
	})
}

// SetKeepAlive turns keepalive on or off.
func (s *Stream) SetKeepAlive(on bool) error {
	return s.SetKeepAliveConfig(net.KeepAliveConfig{Enable: on, Idle: -1, Interval: -1, Count: -1})
}

// SetKeepAlivePeriod sets the silence that precedes the first probe.
func (s *Stream) SetKeepAlivePeriod(idle time.Duration) error {
	return s.set(func() {
		s.updateKeepAlive(net.KeepAliveConfig{Enable: s.keepAlive.Enable, Idle: idle, Interval: -1, Count: -1})
	})
}

// SetKeepAliveConfig takes a zero field for the default, and leaves a negative one as it is.
func (s *Stream) SetKeepAliveConfig(c net.KeepAliveConfig) error {
	return s.set(func() { s.updateKeepAlive(c) })
}

func (s *Stream) updateKeepAlive(c net.KeepAliveConfig) {
	was := s.keepAlive
	s.keepAlive = net.KeepAliveConfig{
		Enable: c.Enable, Idle: updated(was.Idle, c.Idle, defaultKeepAlive),
		Interval: updated(was.Interval, c.Interval, defaultKeepAlive), Count: updated(was.Count, c.Count, probes),
	}
	if s.keepAlive != was { // A program that repeats its settings must still notice a dead peer.
		s.restartWatchdog()
	}
}

func updated[T int | time.Duration](was, given, fallback T) T {
	if given < 0 {
		return was
	}
	return cmp.Or(given, fallback)
}
