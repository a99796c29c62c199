package fabricnet

import (
	"net"
	"syscall"
	"time"
)

// setOption changes one of the transport's options.
func setOption[T any](c *Conn, option func(transport, T) error, value T) error {
	if !c.ok() {
		return syscall.EINVAL
	}
	return c.wrap("set", option(c.t, value))
}

// SetLinger sets what Close does with data that the peer does not hold yet.
// If sec is negative, the default, Close delivers it. If sec is zero, Close
// discards it and resets the connection. If sec is positive, Close waits that
// many seconds without progress, and not one, before it returns.
func (c *Conn) SetLinger(sec int) error { return setOption(c, transport.SetLinger, sec) }

// SetNoDelay sets whether short writes are sent without waiting for the peer.
// On a fabric the default is false: from the fifth write of a rapid burst, short
// writes wait up to a round trip to share a message. On the provider kernel it is
// true, as in package net.
func (c *Conn) SetNoDelay(noDelay bool) error { return setOption(c, transport.SetNoDelay, noDelay) }

// SetKeepAlive sets whether a silent connection is probed. See [Config.KeepAlive].
func (c *Conn) SetKeepAlive(keepalive bool) error {
	return setOption(c, transport.SetKeepAlive, keepalive)
}

// SetKeepAlivePeriod sets how long the connection is silent before the first
// probe. Zero means 15 seconds, and a negative duration changes nothing.
func (c *Conn) SetKeepAlivePeriod(d time.Duration) error {
	return setOption(c, transport.SetKeepAlivePeriod, d)
}

// SetKeepAliveConfig sets all that concerns keepalive, as
// [net.TCPConn.SetKeepAliveConfig] does. A fabric waits two seconds at least for
// an answer to its probes.
func (c *Conn) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return setOption(c, transport.SetKeepAliveConfig, config)
}

// SetReadBuffer sets the most unread bytes that the connection holds. On a fabric
// the least size is 384 KiB, and [SetMemoryLimit] still applies. The window takes
// that size as soon as the peer has filled it, whether or not the reader keeps up.
func (c *Conn) SetReadBuffer(bytes int) error { return setOption(c, transport.SetReadBuffer, bytes) }

// SetWriteBuffer sets the most bytes that Write queues while the network is busy.
// On a fabric the least size is 4 KiB, and [SetMemoryLimit] still applies. There it
// takes nothing beyond the peer's window, which only the peer's SetReadBuffer widens.
func (c *Conn) SetWriteBuffer(bytes int) error { return setOption(c, transport.SetWriteBuffer, bytes) }
