package fabricnet

import (
	"context"
	"net"
	"sync"
	"syscall"
)

// DialPooled is [DialContext] for connection pools, such as go-redis's and the MySQL
// driver's, that check an idle connection for life through [syscall.Conn].
//
// The connection has the methods of a [Conn], NetConn, which returns that, and
// SyscallConn. On the provider kernel, the descriptor is the TCP socket. On a fabric
// it carries no payload, and writing to it fails. Within a call of the RawConn's Read
// or Control, reading or peeking at it gives EAGAIN if the connection is quiet, a zero
// byte if it has data, and the end of the file if it has ended. Calls that overlap
// share that byte, so they should only peek. The first call of SyscallConn takes
// two descriptors.
func DialPooled(ctx context.Context, network, address string) (net.Conn, error) {
	return new(Dialer).DialPooled(ctx, network, address)
}

// DialPooled is [Dialer.DialContext] for connection pools. See the function [DialPooled].
func (d *Dialer) DialPooled(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := d.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &pooledConn{Conn: c.(*Conn)}, nil
}

// A pooledConn is apart from Conn because other software takes a syscall.Conn's
// descriptor for the connection itself.
type pooledConn struct {
	*Conn

	mu     sync.Mutex
	closed bool
	gauge  *gauge // It is nil until a fabric's SyscallConn is called.
}

func (c *pooledConn) NetConn() net.Conn { return c.Conn }

func (c *pooledConn) SyscallConn() (syscall.RawConn, error) {
	if socket, ok := c.t.(*kernelConn); ok {
		raw, err := socket.SyscallConn()
		return rawSocket{c.Conn, raw}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, c.wrap("raw-control", net.ErrClosed)
	}
	if c.gauge == nil {
		g, err := newGauge(c.Conn)
		if err != nil {
			return nil, c.wrap("raw-control", err)
		}
		c.gauge = g
	}
	return c.gauge, nil
}

func (c *pooledConn) Close() error {
	err := c.Conn.Close() // That ends a call that waits on the gauge.
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gauge != nil && !c.closed {
		c.gauge.close()
	}
	c.closed = true
	return err
}

// A rawSocket keeps its Conn from being reclaimed, and package os from splicing
// behind that one's back.
type rawSocket struct {
	conn *Conn
	raw  syscall.RawConn
}

func (r rawSocket) Control(f func(uintptr)) error {
	return r.conn.wrap("raw-control", r.raw.Control(f))
}
func (r rawSocket) Read(f func(uintptr) bool) error  { return r.conn.wrap("raw-read", r.raw.Read(f)) }
func (r rawSocket) Write(f func(uintptr) bool) error { return r.conn.wrap("raw-write", r.raw.Write(f)) }
