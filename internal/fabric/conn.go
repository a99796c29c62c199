package fabric

import (
	"net"
	"sync"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/relay"
	"github.com/fabricnet/fabricnet/internal/stream"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A conn is a [transport.Conn] on a stream.
type conn struct {
	*stream.Stream
	relay.Copier
	label transport.Label
	home  *progress.Home

	mu     sync.Mutex // The mutex guards the rest.
	closed bool
	peek   *peekFD // which is nil until PeekConn is called
}

// newConn takes an established link. It needs no lock.
func newConn(l *ep.Link, network string) *conn {
	local, remote := l.Addrs()
	c := &conn{Stream: l.Stream().(*stream.Stream), home: l.Home(), label: transport.Label{
		Provider: l.Shard().Provider().Name, Shared: l.Shared(),
		Network: network, Local: netutil.TCPAddr(local), Remote: netutil.TCPAddr(remote),
	}}
	c.Copier = relay.NewCopier(c.Stream, &c.label)
	return c
}

func (c *conn) Label() *transport.Label { return &c.label }
func (c *conn) Device() string          { return c.home.Shard().Device() }

func (c *conn) PeekConn() (syscall.RawConn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, net.ErrClosed
	}
	if c.peek == nil {
		peek, err := newPeekFD(c.Stream)
		if err != nil {
			return nil, err
		}
		c.peek = peek
	}
	return c.peek, nil
}

// Close closes the stream first, which ends a call that waits on the descriptor.
func (c *conn) Close() error {
	defer c.closePeek()
	return c.Stream.Close()
}

func (c *conn) Abandon() {
	defer c.closePeek()
	c.Stream.Abandon()
}

func (c *conn) closePeek() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peek != nil && !c.closed {
		c.peek.close()
	}
	c.closed = true
}
