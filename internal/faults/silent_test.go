//go:build linux

package faults

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// dialControlSocket connects to an RDM listener as a dialer would, and says nothing.
func dialControlSocket(t *testing.T, addr string) net.Conn {
	t.Helper()
	network := "tcp"
	if onShm() {
		network, addr = "unix", "@fabricnet/"+strings.Replace(addr, ":", "/", 1)
	}
	c, err := net.DialTimeout(network, addr, patience())
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestSilentControlSocketsCannotTakeEveryDescriptor(t *testing.T) {
	if !onRDM() {
		t.Skip("applies to RDM providers only")
	}
	t.Parallel()
	if !isolate(t) {
		return
	}
	const limit = 200
	p := launchPeer(t)
	require.NoError(t, unix.Prlimit(int(p.process), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
	p.perform(t, script{})
	old := dial(t, p.addr)

	// None of them may last until it expires.
	soon := time.Now().Add(wire.HandshakeTimeout * 9 / 10)
	clients := make([]net.Conn, 2*limit)
	for i := range clients {
		clients[i] = dialControlSocket(t, p.addr)
		require.NoError(t, clients[i].SetDeadline(soon))
		if i%2 == 0 { // These fall silent one step later.
			_, _ = clients[i].Write(wire.Greet(wire.Hello, 0).Bytes()) // The listener may hang up first.
		}
	}
	for _, c := range clients[:limit] {
		requireHangUp(t, c)
	}
	require.NoError(t, exchange(dialWith(t, exclusive(true), p.addr), kib))
	require.NoError(t, exchange(old, kib))
	require.NoError(t, atMost("descriptors", p.descriptors(t), limit*3/4))
}
