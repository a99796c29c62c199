//go:build linux

package faults

import (
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about what a listener lets its clients hold.

// twoHosts returns an address to listen on, and a local one from which a dial
// to it seems to come from another host than it does by default.
func twoHosts(t *testing.T) (listen string, other net.Addr) {
	t.Helper()
	if !testenv.OnVerbs() {
		return testenv.Addr(), &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}
	}
	needGuest(t)
	far := os.Getenv("RDMA_PEER_ADDR") // A dial to it comes from the near device, unless it names this one.
	return net.JoinHostPort(far, "0"), &net.TCPAddr{IP: net.ParseIP(far)}
}

func requireRefusal(t *testing.T, field string, err error) {
	t.Helper()
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.Regexp(t, `ListenConfig\.`+field+`\b`, err.Error())
}

func TestEachLimitRefusesByNameUntilThereIsRoom(t *testing.T) {
	testenv.Once(t)
	needFabric(t)
	t.Parallel()
	const limit = 2
	for field, c := range map[string]struct {
		lc                 fabricnet.ListenConfig
		endpoints, perHost bool
	}{
		"MaxConns":            {lc: fabricnet.ListenConfig{MaxConns: limit}},
		"MaxConnsPerHost":     {lc: fabricnet.ListenConfig{MaxConnsPerHost: limit}, perHost: true},
		"MaxEndpoints":        {lc: fabricnet.ListenConfig{MaxEndpoints: limit}, endpoints: true},
		"MaxEndpointsPerHost": {lc: fabricnet.ListenConfig{MaxEndpointsPerHost: limit}, endpoints: true, perHost: true},
	} {
		t.Run(field, func(t *testing.T) {
			c.lc.Config = testenv.Config()
			listen, otherHost := twoHosts(t)
			ln, err := c.lc.Listen(t.Context(), "tcp", listen)
			require.NoError(t, err)
			addr, cfg := serve(t, ln, echo), exclusive(c.endpoints)
			conns := []*fabricnet.Conn{dialWith(t, cfg, addr), dialWith(t, cfg, addr)}
			for _, own := range []bool{false, true} {
				_, err := tryDial(exclusive(own), addr)
				requireRefusal(t, field, err)
			}
			if c.perHost {
				conns = append(conns, dialFrom(t, otherHost, cfg, addr))
			} else {
				_, err := tryDialFrom(otherHost, cfg, addr)
				requireRefusal(t, field, err)
			}
			require.NoError(t, exchangeOnAll(conns, kib))

			require.NoError(t, conns[0].Close())
			// The far end frees its share a moment later.
			eventually(t, stretch(5*time.Second), func() error { return visit(addr, kib) })
		})
	}
}

func TestIdleEndpointIsEvictedBeforeARefusal(t *testing.T) {
	testenv.Once(t)
	needSharing(t)
	t.Parallel()
	if !isolate(t) { // Other tests' dials would push the idle endpoint out of the cache.
		return
	}
	for field, lc := range map[string]fabricnet.ListenConfig{
		"MaxEndpoints":        {Config: testenv.Config(), MaxEndpoints: 1},
		"MaxEndpointsPerHost": {Config: testenv.Config(), MaxEndpointsPerHost: 1},
	} {
		addr := serve(t, testenv.ListenWith(t, lc), echo)
		shared := dial(t, addr)
		_, err := tryDial(exclusive(true), addr)
		requireRefusal(t, field, err)
		require.NoError(t, errors.Join(exchange(shared, kib), shared.Close()))
		awaitNoConnections(t)

		own := dialWith(t, exclusive(true), addr)
		require.NoError(t, exchange(own, kib))
		requireRefusal(t, field, visit(addr, 1))
		require.NoError(t, own.Close())
		eventually(t, stretch(5*time.Second), func() error { return visit(addr, kib) })
	}
}

func TestFullBacklogOpensNoEndpoint(t *testing.T) {
	if !onRDM() {
		t.Skip("applies to RDM providers, whose endpoints are large")
	}
	t.Parallel()
	p := startPeer(t, script{Backlog: 1})
	dialWith(t, exclusive(true), p.addr)
	descriptors, peak := p.descriptors(t), p.peakResident(t)

	requireBacklogFull(t, exclusive(true), p.addr)
	requireBacklogFull(t, exclusive(false), p.addr)
	// The peak shows even an endpoint that was closed again at once.
	require.NoError(t, atMost("growth of the peak resident memory", p.peakResident(t)-peak, 3*mib))
	eventually(t, stretch(2*time.Second), func() error { return atMost("descriptors", p.descriptors(t), descriptors) })
}
