package fabricnet

import (
	"io"
	"net"
	"runtime"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// Conn is a connection on any provider. It behaves as [net.TCPConn] does,
// and many goroutines may call its methods at once.
type Conn struct {
	// Nothing below refers back to the Conn, so one that its program has dropped can be reclaimed.
	t        transport.Conn
	label    *transport.Label
	skipped  *transport.Failures // A pointer keeps the type comparable.
	registry *metrics.Registry
	cleanup  runtime.Cleanup
	connHandle
}

// newConn takes a connection that the registry lists.
func newConn(registry *metrics.Registry, t transport.Conn, skipped transport.Failures, keepAlive net.KeepAliveConfig) *Conn {
	if keepAlive.Enable {
		_ = t.SetKeepAliveConfig(keepAlive) // Package net ignores that error too.
	}
	c := &Conn{t: t, label: t.Label(), skipped: &skipped, registry: registry, connHandle: netutil.NewHandle(t)}
	c.cleanup = runtime.AddCleanup(c, func(t transport.Conn) {
		registry.Remove(t)
		t.Abandon()
	}, t)
	return c
}

type connHandle = netutil.Handle[transport.Conn]

var (
	_ net.Conn      = (*Conn)(nil)
	_ io.ReaderFrom = (*Conn)(nil)
	_ io.WriterTo   = (*Conn)(nil)
)

// wrap gives err the shape of package net's errors. Every method ends in it,
// which also keeps c from being reclaimed during the call.
func (c *Conn) wrap(op string, err error) error {
	runtime.KeepAlive(c)
	return c.label.Wrap(op, err)
}

func (c *Conn) ok() bool { return c != nil && c.t != nil }

// Read reads data from the connection. It returns [io.EOF] only if the peer
// finished writing; a connection that broke gives the bytes that arrived and
// then an error, such as ECONNRESET.
func (c *Conn) Read(p []byte) (int, error) {
	if !c.ok() {
		return 0, syscall.EINVAL
	}
	n, err := c.t.Read(p)
	return n, c.wrap("read", err)
}

// Write writes data to the connection. Concurrent writes do not interleave.
// After a timeout, the peer gets exactly the bytes that Write reported.
// What Write has taken arrives even if the process exits, but for what an adapter
// had yet to send in the last round trip. Close waits for that too.
func (c *Conn) Write(p []byte) (int, error) {
	if !c.ok() {
		return 0, syscall.EINVAL
	}
	n, err := c.t.Write(p)
	return n, c.wrap("write", err)
}

// Close closes the connection and ends blocked calls with [net.ErrClosed].
//
// On a fabric, Close waits until the peer's host or the local kernel has the last
// bytes. That takes a round trip, or a few milliseconds if the peer is paused or the
// network is down. It never waits for the peer to call Read.
func (c *Conn) Close() error {
	if !c.ok() {
		return syscall.EINVAL
	}
	c.cleanup.Stop()
	c.registry.Remove(c.t)
	return c.wrap("close", c.t.Close())
}

// CloseRead shuts down the reading side: Read returns [io.EOF], and what the
// peer writes is discarded.
func (c *Conn) CloseRead() error {
	if !c.ok() {
		return syscall.EINVAL
	}
	return c.wrap("close", c.t.CloseRead())
}

// CloseWrite shuts down the writing side: the peer reads what was written,
// and then [io.EOF]. It waits as [Conn.Close] does.
func (c *Conn) CloseWrite() error {
	if !c.ok() {
		return syscall.EINVAL
	}
	return c.wrap("close", c.t.CloseWrite())
}

// SetDeadline sets the read and write deadlines. See [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline sets the deadline for blocked and future reads.
func (c *Conn) SetReadDeadline(t time.Time) error {
	if !c.ok() {
		return syscall.EINVAL
	}
	return c.wrap("set", c.t.SetReadDeadline(t))
}

// SetWriteDeadline sets the deadline for blocked and future writes.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	if !c.ok() {
		return syscall.EINVAL
	}
	return c.wrap("set", c.t.SetWriteDeadline(t))
}

// LocalAddr returns the local address, a *[net.TCPAddr]. Do not modify it.
func (c *Conn) LocalAddr() net.Addr {
	if !c.ok() {
		return nil
	}
	return c.label.Local
}

// RemoteAddr returns the peer's address, a *[net.TCPAddr]. Do not modify it.
func (c *Conn) RemoteAddr() net.Addr {
	if !c.ok() {
		return nil
	}
	return c.label.Remote
}

// setOption changes one of the transport's options.
func setOption[T any](c *Conn, option func(transport.Conn, T) error, value T) error {
	if !c.ok() {
		return syscall.EINVAL
	}
	return c.wrap("set", option(c.t, value))
}

// SetLinger sets what Close does with data that the peer does not hold yet.
// If sec is negative, the default, Close delivers it. If sec is zero, Close
// discards it and resets the connection. If sec is positive, Close waits up to
// sec seconds for a fabric that has stalled. By default it waits up to ten.
func (c *Conn) SetLinger(sec int) error { return setOption(c, transport.Conn.SetLinger, sec) }

// SetNoDelay sets whether a short write is sent without waiting for others. On a
// fabric the default is false: under load on libfabric, it waits for the goroutines that are ready
// to run, so that their writes share a message. It never waits for the peer. On the
// provider kernel the default is true, as in package net.
func (c *Conn) SetNoDelay(noDelay bool) error {
	return setOption(c, transport.Conn.SetNoDelay, noDelay)
}

// SetKeepAlive sets whether a silent connection is probed. See [Config.KeepAlive].
func (c *Conn) SetKeepAlive(keepalive bool) error {
	return setOption(c, transport.Conn.SetKeepAlive, keepalive)
}

// SetKeepAlivePeriod sets how long the connection is silent before the first
// probe. Zero means 15 seconds, and a negative duration changes nothing.
func (c *Conn) SetKeepAlivePeriod(d time.Duration) error {
	return setOption(c, transport.Conn.SetKeepAlivePeriod, d)
}

// SetKeepAliveConfig sets all that concerns keepalive, as
// [net.TCPConn.SetKeepAliveConfig] does. A fabric waits two seconds at least for
// an answer to its probes.
func (c *Conn) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return setOption(c, transport.Conn.SetKeepAliveConfig, config)
}

// SetReadBuffer sets the most unread bytes that the connection holds. On a fabric
// the least size is 384 KiB, and [SetMemoryLimit] still applies.
func (c *Conn) SetReadBuffer(bytes int) error {
	return setOption(c, transport.Conn.SetReadBuffer, bytes)
}

// SetWriteBuffer sets [Config.WriteBuffer] for this connection. On a fabric, only the
// peer's SetReadBuffer decides how much can be written before the peer reads.
func (c *Conn) SetWriteBuffer(bytes int) error {
	return setOption(c, transport.Conn.SetWriteBuffer, bytes)
}
