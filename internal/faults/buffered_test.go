//go:build linux

package faults

import (
	"errors"
	"flag"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

var floodConns = flag.Int("flood", 0, "connections of TestUnacceptedConnectionsStayWithinTheMemoryLimit")

const (
	floodLimit = 64 << 20
	// connOverhead is what a connection may take besides: its floor, and its own state.
	connOverhead = 12 * kib
)

func heapInUse() int64 {
	runtime.GC()
	runtime.GC() // The second empties the pools.
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc) //nolint:gosec // No heap is that large.
}

// awaitStandstill returns when no message has come or gone for longer than a loan lasts.
func awaitStandstill(t *testing.T) {
	t.Helper()
	for last, limit := int64(-1), time.Now().Add(patience()); ; {
		m := fabricnet.ReadMetrics()
		if m.MessagesReceived+m.MessagesSent == last {
			return
		}
		require.True(t, time.Now().Before(limit), "messages still flow")
		last = m.MessagesReceived + m.MessagesSent
		time.Sleep(stretch(600 * time.Millisecond))
	}
}

// underFloodLimit reports whether this is a process of the test's own, with floodLimit.
func underFloodLimit(t *testing.T) bool {
	needSharing(t)
	t.Parallel()
	return isolate(t, withEnv("FABRICNET_MEMORY=64MiB"))
}

func TestUnacceptedConnectionsStayWithinTheMemoryLimit(t *testing.T) {
	testenv.Once(t)
	if !underFloodLimit(t) {
		return
	}
	n := max(*floodConns, count(1200, 250))
	cfg := testenv.Config()
	cfg.KeepAlive = -1
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg, Backlog: n, MaxConnsPerHost: n})
	echoer := startPeer(t, script{})
	early := dial(t, echoer.addr)
	before := heapInUse()

	startPeer(t, script{Config: cfg, Role: pouring, Dials: n, Addr: ln.Addr().String()})
	awaitStandstill(t)
	heap := heapInUse() - before
	t.Logf("%d connections hold %d MiB of heap", n, heap>>20)
	require.Greater(t, heap, int64(floodLimit/4), "the peer has hardly written")
	require.Less(t, heap, int64(floodLimit+n*connOverhead))
	require.LessOrEqual(t, fabricnet.ReadMetrics().BufferedBytes, int64(floodLimit))

	for _, c := range []*fabricnet.Conn{early, dial(t, echoer.addr)} {
		require.NoError(t, exchange(c, count(8<<20, 4<<20)))
		require.Less(t, c.Stats().MessagesReceived, int64(count(8<<20, 4<<20)/windowFloor), "a reader that keeps up has a small window")
	}
	for i := range n {
		c := accept(t, ln)
		if i%(n/25) == 0 { // That is past the window that any of them had.
			require.NoError(t, new(flow).read(c, 512*kib))
		}
	}
}

func TestWritesToAPausedPeerStayWithinTheMemoryLimit(t *testing.T) {
	testenv.Once(t)
	if !underFloodLimit(t) {
		return
	}
	n := count(400, 100)
	p := startPeer(t, script{Role: sinking})
	conns := dialInTurns(t, p.addr, n, 8)
	p.pause(t)
	flows := make([]flow, n)
	_ = repeat(n, n, func(i int) (err error) {
		for flows[i].seed = i; err == nil; { // Each write has its own time, so that only a full connection ends the loop.
			err = errors.Join(conns[i].SetWriteDeadline(time.Now().Add(stretch(500*time.Millisecond))), flows[i].write(conns[i], 8*kib))
		}
		return nil
	})
	taken := 0
	for _, f := range flows {
		taken += f.done
	}
	require.Greater(t, taken, mib)
	require.Less(t, taken, floodLimit/4+n*connOverhead)

	p.resume(t)
	require.NoError(t, repeat(n, 8, func(i int) error {
		if err := conns[i].SetDeadline(time.Now().Add(patience())); err != nil {
			return err
		}
		if err := conns[i].CloseWrite(); err != nil {
			return err
		}
		return new(flow).finish(conns[i], 0) // The peer closes when it has read all.
	}))
}
