//go:build linux

package faults

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about which connections share an endpoint.

// oneEndpoint keeps a child's sessions from spreading, however large the host.
var oneEndpoint = withEnv("GOMAXPROCS=2")

// requireShared checks what both ends of a new, working connection say of it.
func requireShared(t *testing.T, want bool, dialer fabricnet.Config, ln *fabricnet.Listener) {
	t.Helper()
	client, server := dialWith(t, dialer, ln.Addr().String()), accept(t, ln)
	require.Equal(t, want, client.Info().Shared, "at the dialer")
	require.Equal(t, want, server.Info().Shared, "at the listener")
	go echo(server)
	require.NoError(t, errors.Join(exchange(client, kib), client.Close()))
}

func TestEitherEndCanDeclineToShare(t *testing.T) {
	needFabric(t)
	t.Parallel()
	for _, atListener := range []bool{false, true} {
		ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: exclusive(atListener)})
		// The later dials may find an endpoint that the first has left.
		for _, atDialer := range []bool{false, true, false} {
			t.Logf("Exclusive is %v at the dialer and %v at the listener", atDialer, atListener)
			requireShared(t, !atDialer && !atListener && !testenv.Exclusive(), exclusive(atDialer), ln)
		}
	}
}

func TestVariableTurnsSharingOffAtEitherEnd(t *testing.T) {
	testenv.Once(t)
	needFabric(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	set := func(value string) { require.NoError(t, os.Setenv(ownEndpointsEnv, value)) }
	set("")
	willing := testenv.Listen(t)
	for value, shared := range map[string]bool{"1": false, " TRUE ": false, "0": true} {
		t.Logf("the value is %q", value)
		set(value)
		ln := testenv.Listen(t)
		requireShared(t, shared, testenv.Config(), willing)
		set("")
		requireShared(t, shared, testenv.Config(), ln)
	}

	set("perhaps")
	_, dialErr := tryDial(testenv.Config(), willing.Addr().String())
	_, listenErr := (&fabricnet.ListenConfig{Config: testenv.Config()}).Listen(t.Context(), "tcp", testenv.Addr())
	for _, err := range []error{dialErr, listenErr} {
		assert.ErrorContains(t, err, ownEndpointsEnv)
		assert.ErrorContains(t, err, "perhaps")
	}
}

func TestNamedLocalPortGetsItsOwnEndpoint(t *testing.T) {
	needFabric(t)
	if !privateNetwork(t) {
		return
	}
	p := startPeer(t, script{Role: introducing})
	dial(t, p.addr)
	local := &net.TCPAddr{IP: net.ParseIP(testenv.Host()), Port: 7001}
	c := dialFrom(t, local, testenv.Config(), p.addr)

	seen := introduced(t, c)
	assert.False(t, c.Info().Shared, "at the dialer")
	assert.False(t, seen.Shared, "at the listener")
	assert.Equal(t, local.String(), c.LocalAddr().String())
	assert.Equal(t, local.String(), seen.Remote)
	assert.NoError(t, exchange(c, kib))
}

// requirePortTaken names the port of one of two shared connections in a dial.
func requirePortTaken(t *testing.T, which int) {
	t.Helper()
	testenv.Once(t)
	needSharing(t)
	if !privateNetwork(t) {
		return
	}
	p := startPeer(t, script{})
	conns := []*fabricnet.Conn{dial(t, p.addr), dial(t, p.addr)}
	_, err := tryDialFrom(conns[which].LocalAddr(), testenv.Config(), p.addr)
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	require.NoError(t, exchangeOnAll(conns, kib))
}

// The first connection has the port of its endpoint.
func TestNamedPortOfASharedEndpointIsRefused(t *testing.T) { requirePortTaken(t, 0) }

// The second connection has a port that the listener chose, and no kernel knows of.
func TestNamedPortOfASharedConnectionIsRefused(t *testing.T) { requirePortTaken(t, 1) }

func TestConnectionsToOneProcessShareOneEndpoint(t *testing.T) {
	needSharing(t)
	t.Parallel()
	if !isolate(t, oneEndpoint) {
		return
	}
	// Without the limit, a dial rightly connects a second if a busy host delays its answer.
	p, other := startPeer(t, script{Endpoints: 1}), startPeer(t, script{})
	require.NoError(t, exchange(dial(t, p.addr), 1))
	one, theirs := steadyCost(t), p.descriptors(t)

	require.NoError(t, exchangeOnAll(dialMany(t, p.addr, 100), 16*kib))
	eventually(t, patience(), func() error { // Rings that have grown take a while to shrink.
		return errors.Join(costNow(t).within(one), atMost("the peer's descriptors", p.descriptors(t), theirs))
	})

	dial(t, other.addr)
	require.Error(t, costNow(t).within(one), "a second endpoint would go unnoticed")
}

// The listener's limit counts the endpoints: those that the session has not taken are left.
func TestBusySessionOpensFurtherEndpoints(t *testing.T) {
	testenv.Once(t)
	needLibfabric(t)
	needSharing(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	const procs, limit = 8, 5
	runtime.GOMAXPROCS(procs)
	want := min(procs/2, testenv.Fabric(t).Endpoints.PerSession)
	addr := serve(t, testenv.ListenWith(t, fabricnet.ListenConfig{Config: testenv.Config(), MaxEndpoints: limit}), echo)
	conns := []*fabricnet.Conn{dial(t, addr)}
	one := steadyCost(t).buffers
	// A dial does not wait for a slow endpoint, so the dials go on until the last
	// has had time to get links. Without any it would be evicted below.
	tooFewAt := time.Now()
	eventually(t, patience(), func() error {
		conns = append(conns, dial(t, addr))
		if costNow(t).buffers < int64(want)*one {
			tooFewAt = time.Now()
		}
		if time.Since(tooFewAt) < stretch(750*time.Millisecond) || len(conns) < 32 {
			return fmt.Errorf("%d connections have the buffers of %d endpoints", len(conns), costNow(t).buffers/one)
		}
		return nil
	})

	for i := range limit - want {
		c, err := tryDial(exclusive(true), addr)
		require.NoError(t, err, "the session has %d endpoints, want %d", limit-i, want)
		defer c.Close()
	}
	_, err := tryDial(exclusive(true), addr)
	require.ErrorContains(t, err, "MaxEndpoints", "the session has fewer than %d endpoints", want)
	require.NoError(t, exchangeOnAll(conns, kib))
}

func TestBusySessionServesDialsWhenNoFurtherEndpointCanBeHad(t *testing.T) {
	testenv.Once(t)
	if onKernel() || testenv.Exclusive() {
		t.Skip("applies to shared endpoints only")
	}
	t.Parallel()
	if !isolate(t, withEnv("GOMAXPROCS=8")) {
		return
	}
	p := startPeer(t, script{})
	require.NoError(t, exchange(dial(t, p.addr), 1))
	// The server's connects stall or fail from now on.
	require.NoError(t, unix.Prlimit(int(p.process), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: 3}, nil))
	d := fabricnet.Dialer{Config: testenv.Config(), Timeout: stretch(2 * time.Second)}
	for range 10 {
		c, err := d.Dial("tcp", p.addr)
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		require.NoError(t, exchange(c, 1))
	}
}
