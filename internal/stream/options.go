package stream

import (
	"net"
	"time"
)

// set changes an option, with the lock.
func (s *Stream) set(change func()) error {
	s.home.Lock()
	defer s.home.FlushAndUnlock()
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

// SetNoDelay says whether a short write goes out at once even while others are about to.
func (s *Stream) SetNoDelay(noDelay bool) error {
	return s.set(func() { s.noDelay = noDelay })
}

// SetReadBuffer sets the size of the window.
func (s *Stream) SetReadBuffer(bytes int) error {
	return s.set(func() {
		s.receiveWindow.resize(WindowFor(max(bytes, 1)))
		s.settleWindow()
	})
}

// SetWriteBuffer sets the most bytes that Write copies ahead of the lane.
func (s *Stream) SetWriteBuffer(bytes int) error {
	return s.set(func() { s.writeBuffer = bytes })
}

// SetKeepAlive turns keepalive on or off.
func (s *Stream) SetKeepAlive(on bool) error {
	return s.SetKeepAliveConfig(net.KeepAliveConfig{Enable: on, Idle: -1, Interval: -1, Count: -1})
}

// SetKeepAlivePeriod sets the silence that precedes the first probe.
func (s *Stream) SetKeepAlivePeriod(idle time.Duration) error {
	return s.set(func() {
		s.configureKeepAlive(net.KeepAliveConfig{Enable: s.watchdog.enabled(), Idle: idle, Interval: -1, Count: -1})
	})
}

// SetKeepAliveConfig takes a zero field for the default, and leaves a negative one as it is.
func (s *Stream) SetKeepAliveConfig(c net.KeepAliveConfig) error {
	return s.set(func() { s.configureKeepAlive(c) })
}
