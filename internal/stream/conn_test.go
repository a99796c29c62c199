package stream

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/net/nettest"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// A conn is a stream as a net.Conn.
type conn struct{ *Stream }

func (conn) LocalAddr() net.Addr  { return &net.TCPAddr{} }
func (conn) RemoteAddr() net.Addr { return &net.TCPAddr{} }

func (c conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func TestFakeLinksMakeAConn(t *testing.T) {
	for name, credit := range map[string]int{"with a pool": plenty, "on the floor alone": 0} {
		t.Run(name, func(t *testing.T) {
			nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
				links, stop := startLinks(t, 2, Config{}, defaultWindow)
				links[0].shard.Lock()
				defer links[0].shard.FlushAndUnlock()
				for i, l := range links {
					l.peer, l.credit = links[1-i], credit
					l.carry = func(h wire.FrameHeader, payload []byte) { assert.NoError(t, l.peer.receive(h, payload)) }
				}
				return conn{links[0].s}, conn{links[1].s}, stop, nil
			})
		})
	}
}
