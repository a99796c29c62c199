//go:build linux

package faults

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestAddressesAgreeAndTellConnectionsOfAllProcessesApart(t *testing.T) {
	needFabric(t)
	t.Parallel()
	ln := testenv.Listen(t)
	owners := make(map[string]process)
	for _, own := range []bool{false, true, false, true, false}[:count(5, 3)] {
		dials := scaled(count(200, 20), 3)
		if own {
			dials = 2
		}
		p := startPeer(t, script{Config: exclusive(own), Role: introducing, Addr: ln.Addr().String(), Dials: dials})
		for range dials {
			c := accept(t, ln)
			seen, remote := introduced(t, c), c.RemoteAddr().String()
			require.IsType(t, new(net.TCPAddr), c.RemoteAddr())
			require.Equal(t, seen.Local, remote)
			require.Equal(t, seen.Remote, c.LocalAddr().String())
			require.Equal(t, ln.Addr().String(), seen.Remote)
			assert.Equal(t, !own && !testenv.Exclusive(), seen.Shared)
			require.Zero(t, owners[remote], "another open connection has %s, which process %d got too", remote, p.process)
			owners[remote] = p.process
		}
	}
}
