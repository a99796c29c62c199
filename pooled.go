package fabricnet

import (
	"context"
	"net"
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
	if ours, ok := c.(*Conn); ok {
		return &pooledConn{Conn: ours}, nil
	}
	return c, err
}

// A pooledConn is apart from Conn because other software takes a syscall.Conn's
// descriptor for the connection itself.
type pooledConn struct{ *Conn }

func (c *pooledConn) NetConn() net.Conn { return c.Conn }

func (c *pooledConn) SyscallConn() (syscall.RawConn, error) {
	raw, err := c.t.PeekConn()
	if err != nil {
		return nil, c.wrap("raw-control", err)
	}
	return rawConn{c.Conn, raw}, nil
}

// A rawConn keeps its Conn from being reclaimed, and package os from splicing
// behind that one's back.
type rawConn struct {
	conn *Conn
	raw  syscall.RawConn
}

func (r rawConn) Control(f func(uintptr)) error    { return r.conn.wrap("raw-control", r.raw.Control(f)) }
func (r rawConn) Read(f func(uintptr) bool) error  { return r.conn.wrap("raw-read", r.raw.Read(f)) }
func (r rawConn) Write(f func(uintptr) bool) error { return r.conn.wrap("raw-write", r.raw.Write(f)) }
