//go:build linux

package faults

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestLongPartitionTimesOutBlockedCalls(t *testing.T) {
	needFabric(t)
	if !privateNetwork(t) {
		return
	}
	far := startFarPeer(t, script{Role: ignoring})
	idle := dialWith(t, keepAlive(probeInterval), far.addr)
	full := dialWith(t, keepAlive(probeInterval), far.addr)
	sending := dialWith(t, keepAlive(probeInterval), far.addr)
	fill(t, full, new(flow))
	timeouts := fabricnet.ReadMetrics().Resets["timeout"]

	far.cut()
	calls := []<-chan error{
		background(func() error { return new(flow).drain(idle) }),
		background(func() error { return new(flow).write(full, overflow) }),
		background(func() error { return new(flow).write(sending, overflow) }),
	}
	for _, call := range calls {
		err := await(t, call, silenceLimit+stretch(3*time.Second))
		require.ErrorIs(t, err, syscall.ETIMEDOUT)
		requireTimeout(t, err)
	}
	eventually(t, patience(), func() error {
		return atMost("timeouts not counted", timeouts+int64(len(calls))-fabricnet.ReadMetrics().Resets["timeout"], 0)
	})
}

func TestShortPartitionHeals(t *testing.T) {
	if !privateNetwork(t) {
		return
	}
	// Probes go unanswered during the cut, but too few to end a connection.
	interval := stretch(500 * time.Millisecond)
	far := startFarPeer(t, script{Config: keepAlive(interval)})
	idle := dialWith(t, keepAlive(interval), far.addr)
	busy := dialWith(t, keepAlive(interval), far.addr)
	size := count(8*mib, mib)
	var out, in flow
	require.NoError(t, errors.Join(out.write(busy, size/4), in.read(busy, 64*kib)))

	far.cut()
	written := background(func() error { return errors.Join(out.write(busy, size-size/4), busy.CloseWrite()) })
	read := background(func() error { return in.finish(busy, size) })
	staysBlocked(t, interval*3/2, read)
	far.mend()

	require.NoError(t, <-read)
	require.NoError(t, <-written)
	require.NoError(t, exchange(idle, kib))
}

// http.Server closes its connections in turn, holding a mutex.
func TestClosingUnreachableConnectionsSharesOneWait(t *testing.T) {
	testenv.Once(t)
	if !privateNetwork(t) {
		return
	}
	far := startFarPeer(t, script{Role: ignoring})
	conns := dialMany(t, far.addr, scaled(count(1000, 30), 20))
	far.cut()
	for _, c := range conns {
		require.NoError(t, new(flow).write(c, 100))
	}

	start := time.Now()
	for _, c := range conns {
		_ = c.Close() // Only the time matters.
	}
	assert.Less(t, time.Since(start), time.Second+stretch(time.Second))
}

func TestDialsToDeadHostCancelAtOnceAndDelayNoOther(t *testing.T) {
	if !privateNetwork(t) {
		return
	}
	far := startFarPeer(t, script{})
	live := serve(t, testenv.Listen(t), echo)
	dial(t, live) // On RDM this opens the session, which is slow whatever other dials do.
	far.cut()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	dials := make([]<-chan error, 32)
	for i := range dials {
		dials[i] = background(func() error {
			_, err := (&fabricnet.Dialer{Config: testenv.Config()}).DialContext(ctx, "tcp", far.addr)
			return err
		})
	}
	staysBlocked(t, 200*time.Millisecond, dials...)

	visited := background(func() error { return visit(live, kib) })
	require.NoError(t, await(t, visited, stretch(time.Second)))
	cancel()
	for _, done := range dials {
		require.ErrorIs(t, await(t, done, stretch(250*time.Millisecond)), context.Canceled)
	}
}
