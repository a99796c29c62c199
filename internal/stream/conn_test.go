package stream

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/net/nettest"
)

// A conn is a stream as a net.Conn.
type conn struct{ *Stream }

func (conn) LocalAddr() net.Addr  { return &net.TCPAddr{} }
func (conn) RemoteAddr() net.Addr { return &net.TCPAddr{} }

func (c conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// join has each of two links carry its frames to the other.
func join(t *testing.T, a, b *fakeLink) {
	a.shard.Lock()
	defer a.shard.Unlock()
	a.peer, b.peer = b, a
	for _, l := range []*fakeLink{a, b} {
		l.carry = func(frame []byte, ack bool) {
			if l.closed {
				return
			}
			assert.NoError(t, l.peer.receive(frame))
			if ack && !l.closed {
				l.s.Acked()
			}
		}
	}
}

func TestFakeLinksMakeAConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		links, stop := startLinks(t, 2, Config{})
		join(t, links[0], links[1])
		return conn{links[0].s}, conn{links[1].s}, stop, nil
	})
}
