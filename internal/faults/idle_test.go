//go:build linux

package faults

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestIdleConnectionsCostNoCPU(t *testing.T) {
	t.Parallel()
	if !isolate(t) {
		return
	}
	// One connection in each state that has kept a provider's poller awake.
	addr := serve(t, testenv.Listen(t), echo)
	require.NoError(t, exchange(dial(t, addr), 1))

	abandoned, gone := pair(t, testenv.Config())
	require.NoError(t, gone.Close())
	require.NoError(t, new(flow).finish(abandoned, 0))

	unread, _ := pair(t, testenv.Config())
	require.NoError(t, new(flow).write(unread, kib))
	steady(t)

	const idle = 2 * time.Second
	cpu, wakeups := self.cpu(t), fabricnet.ReadMetrics().Wakeups
	time.Sleep(idle)
	assert.Less(t, self.cpu(t)-cpu, stretch(idle/100))
	assert.Less(t, fabricnet.ReadMetrics().Wakeups-wakeups, int64(20))
}

// With spinning and keepalive off and one connection in each process, nothing
// makes up for a wake-up that is lost.
func TestNoWakeUpIsLost(t *testing.T) {
	cfg := keepAlive(-1)
	cfg.Spin = -1
	c := dialWith(t, cfg, startPeer(t, script{Config: cfg}).addr)

	var out, in flow
	for i := range count(30_000, 500) {
		if i%10_000 == 0 {
			require.NoError(t, exchange(c, count(8*mib, mib))) // More than a socket holds.
		}
		// Sleeping is too coarse to catch the poller on its way to sleep.
		for end := time.Now().Add(rand.N(20 * time.Microsecond)); time.Now().Before(end); {
			continue
		}
		require.NoError(t, c.SetDeadline(time.Now().Add(stretch(time.Second))))
		require.NoError(t, out.write(c, 8))
		require.NoError(t, in.read(c, 8), "round trip %d", i)
	}
}

func TestThousandConnectionsWorkOnFewThreads(t *testing.T) {
	p := startPeer(t, script{})
	require.NoError(t, exchange(dial(t, p.addr), 1))
	ours, theirs := self.threads(t), p.threads(t)

	conns := dialMany(t, p.addr, scaled(1000, 30))
	reads := make([]<-chan error, len(conns))
	for i, c := range conns {
		require.NoError(t, c.SetDeadline(time.Now().Add(patience())))
		reads[i] = background(func() error { return (&flow{seed: i}).read(c, 100) })
	}
	staysBlocked(t, 200*time.Millisecond, reads...)
	// The runtime may yet start a thread for each processor.
	spare := 16 + runtime.GOMAXPROCS(0)
	assert.LessOrEqual(t, self.threads(t), ours+spare)
	assert.LessOrEqual(t, p.threads(t), theirs+spare)

	require.NoError(t, repeat(len(conns), 8, func(i int) error {
		return errors.Join((&flow{seed: i}).write(conns[i], 100), <-reads[i], conns[i].Close())
	}))
}

// The connections span many shards, which all wake at once.
func TestShardsFallAsleepAfterABurst(t *testing.T) {
	needOwnRings(t)
	if testenv.OnVerbs() {
		t.Skip("the guest is too slow for this many connections")
	}
	t.Parallel()
	if !isolate(t, ownEndpoints) {
		return
	}
	conns := dialMany(t, startPeer(t, script{}).addr, 2000)
	require.NoError(t, repeat(len(conns), len(conns), func(i int) error { return exchange(conns[i], 64) }))
	eventually(t, patience(), func() error {
		before := fabricnet.ReadMetrics().Calls
		time.Sleep(200 * time.Millisecond)
		return atMost("calls into libfabric while idle", fabricnet.ReadMetrics().Calls-before, 0)
	})
}
