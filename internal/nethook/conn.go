//go:build linux

package nethook

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A conn has the methods of a [net.TCPConn].
type conn struct {
	*fabricnet.Conn
	// One of these is set, depending on the provider.
	socket *net.TCPConn
	raw    *rawConn
}

func newConn(c net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	ours := &conn{Conn: c.(*fabricnet.Conn)}
	switch carrier := netutil.Inside[transport.Conn](c).(type) {
	case interface{ TCPConn() *net.TCPConn }:
		ours.socket = carrier.TCPConn()
	case fabricConn:
		ours.raw = &rawConn{conn: ours.Conn, carrier: carrier}
	}
	return ours, nil
}

// NetConn returns what a copy has to see of c to take the shortest way.
func (c *conn) NetConn() net.Conn { return c.Conn }

func (c *conn) Close() error {
	if c.raw != nil {
		defer c.raw.close()
	}
	return c.Conn.Close()
}

func (c *conn) SyscallConn() (syscall.RawConn, error) {
	if c.socket == nil {
		return c.raw, nil
	}
	raw, err := c.socket.SyscallConn()
	return socketConn{raw, c.Conn}, err
}

// A socketConn keeps the connection from being reclaimed while only its descriptor is in use.
type socketConn struct {
	syscall.RawConn
	conn *fabricnet.Conn
}

var errNoFile = fmt.Errorf("a fabric has no descriptor that could carry data by itself, so set FABRICNET_PROVIDERS=kernel for this program: %w", errors.ErrUnsupported)

func (c *conn) File() (*os.File, error) {
	if c.socket == nil {
		return nil, c.raw.wrap("file", errNoFile)
	}
	return c.socket.File()
}

func (c *conn) MultipathTCP() (bool, error) {
	if c.socket == nil {
		return false, nil
	}
	return c.socket.MultipathTCP()
}
