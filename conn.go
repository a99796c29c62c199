package fabricnet

import (
	"io"
	"net"
	"runtime"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/netutil"
)

// A transport is a provider's byte stream. Conn wraps its errors.
type transport interface {
	io.ReadWriteCloser
	ReadFunc(use func([]byte) int) (int, error)
	WriteFunc(size int, fill func([]byte) int) (int, error)
	WriteBuffers(*net.Buffers) (int64, error)
	CloseRead() error
	CloseWrite() error
	SetLinger(sec int) error
	SetNoDelay(bool) error
	SetKeepAlive(bool) error
	SetKeepAlivePeriod(time.Duration) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
	SetReadBuffer(bytes int) error
	SetWriteBuffer(bytes int) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
	stats() Stats
	// status fills in Stats and the fields after it.
	status(*ConnStatus)
	// abandon closes without waiting.
	abandon()
}

// Conn is a connection on any provider. It behaves as [net.TCPConn] does,
// and many goroutines may call its methods at once.
type Conn struct {
	*connection
	cleanup runtime.Cleanup
}

// A connection is all of a Conn that the list of connections may refer to. So a
// Conn that its program has dropped can be reclaimed.
type connection struct {
	t             transport
	network       string
	local, remote *net.TCPAddr
	info          Info
	accepted      bool
	opened        time.Time
}

func newConn(t transport, local, remote *net.TCPAddr, info Info) *Conn {
	c := &Conn{connection: &connection{t: t, local: local, remote: remote, info: info, opened: time.Now()}}
	c.cleanup = runtime.AddCleanup(c, func(c *connection) {
		c.unlist()
		c.t.abandon()
	}, c.connection)
	return c
}

var (
	_ net.Conn      = (*Conn)(nil)
	_ io.ReaderFrom = (*Conn)(nil)
	_ io.WriterTo   = (*Conn)(nil)
)

// wrap gives err the shape of package net's errors. Every method ends in it,
// which also keeps c from being reclaimed during the call.
func (c *Conn) wrap(op string, err error) error {
	runtime.KeepAlive(c)
	if err == nil || err == io.EOF { //nolint:errorlint // Only a bare EOF is the end of the stream.
		return err
	}
	return &net.OpError{Op: op, Net: c.network, Source: c.local, Addr: c.remote, Err: netutil.Cause(err)}
}

func (c *Conn) ok() bool { return c != nil && c.connection != nil }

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
func (c *Conn) Write(p []byte) (int, error) {
	if !c.ok() {
		return 0, syscall.EINVAL
	}
	n, err := c.t.Write(p)
	return n, c.wrap("write", err)
}

// Close closes the connection and ends blocked calls with [net.ErrClosed].
//
// No kernel finishes a fabric's sends, so Close waits until what was written no
// longer depends on this process. That takes a round trip at most, unless the
// peer is behind. It never waits for the peer to call Read. After a second without
// progress, or ten if the peer is merely busy, it returns and delivery goes on in
// the background.
func (c *Conn) Close() error {
	if !c.ok() {
		return syscall.EINVAL
	}
	c.cleanup.Stop()
	c.unlist()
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
// and then [io.EOF].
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
	return c.local
}

// RemoteAddr returns the peer's address, a *[net.TCPAddr]. Do not modify it.
func (c *Conn) RemoteAddr() net.Addr {
	if !c.ok() {
		return nil
	}
	return c.remote
}
