//go:build linux

package faults

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestRingsGrowWhenBusyAndShrinkWhenIdle(t *testing.T) {
	needOwnRings(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	client, server := pair(t, testenv.Config())
	go echo(server)
	rings := func() int { return client.Stats().RingBytes + server.Stats().RingBytes }
	small, idle := rings(), fabricnet.ReadMetrics()

	for range 2 { // They must grow again, too.
		require.NoError(t, exchange(client, count(16*mib, 2*mib)))
		require.Greater(t, rings(), small)
		eventually(t, stretch(5*time.Second), func() error {
			now := fabricnet.ReadMetrics()
			return errors.Join(
				atMost("ring bytes", rings(), small),
				atMost("buffers in use", now.BuffersInUse, idle.BuffersInUse),
				atMost("registered bytes", now.RegisteredBytes, idle.RegisteredBytes),
			)
		})
	}
}

// requireRecovery checks that connections at the limit work, and that closing
// some makes room for another.
func requireRecovery(t *testing.T, conns []*fabricnet.Conn, addr string) {
	t.Helper()
	require.NotEmpty(t, conns)
	require.NoError(t, exchangeOnAll(conns, count(64*kib, 2*kib)))
	require.NoError(t, exchange(conns[0], mib))
	for _, c := range conns[len(conns)/2:] {
		require.NoError(t, c.Close())
	}
	// The far end frees its share a moment later.
	eventually(t, stretch(5*time.Second), func() error { return visit(addr, kib) })
}

func TestDialAtMemoryLimitNamesIt(t *testing.T) {
	needOwnRings(t)
	t.Parallel()
	if !isolate(t, ownEndpoints) {
		return
	}
	const limit = mib
	fabricnet.SetMemoryLimit(limit)
	p := startPeer(t, script{})
	conns, err := dialUntilError(t, p.addr, limit/kib)
	require.ErrorContains(t, err, "FABRICNET_MEMORY")
	requireRecovery(t, conns, p.addr)
	assert.LessOrEqual(t, fabricnet.ReadMetrics().RegisteredBytes, int64(limit))
}

func TestListenerAtMemoryLimitRefusesAndServesOn(t *testing.T) {
	needOwnRings(t)
	t.Parallel()
	p := startPeer(t, script{}, withEnv("FABRICNET_MEMORY=1MiB"), ownEndpoints)
	conns, err := dialUntilError(t, p.addr, mib/kib)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.ErrorContains(t, err, "memory")
	requireRecovery(t, conns, p.addr)
}

func TestWindowHoldsAtSmallestMemoryLimit(t *testing.T) {
	needFabric(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	ln := testenv.Listen(t)
	for limit := int64(4 * kib); ; limit += limit / 2 {
		fabricnet.SetMemoryLimit(limit)
		client, err := tryDial(testenv.Config(), ln.Addr().String())
		if err != nil {
			require.Regexp(t, "(?i)memory", err)
			require.Less(t, limit, int64(64*mib), "no limit is enough: %v", err)
			continue
		}
		defer client.Close()
		require.Greater(t, limit, int64(4*kib), "the limit is ignored")
		requirePromisedWindow(t, kib, client, accept(t, ln))
		return
	}
}

func TestCommonLockedMemoryLimitHolds200Connections(t *testing.T) {
	if testenv.Provider() != "verbs" {
		t.Skip("only verbs pins memory for each connection")
	}
	t.Parallel()
	if !isolate(t, unprivileged, ownEndpoints) {
		return
	}
	const limit = 8 * mib
	p := startPeer(t, script{})
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}))

	conns, err := dialUntilError(t, p.addr, limit/os.Getpagesize())
	require.ErrorContains(t, err, "ulimit -l")
	require.GreaterOrEqual(t, len(conns), 200)
	requireRecovery(t, conns, p.addr)
}
