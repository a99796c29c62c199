//go:build linux

package faults

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

var cycles = flag.Int("cycles", 0, "connections that TestCyclesLeakNothing makes (default 2000, or 50 with -short)")

// cycle runs n connections from dial to close. It changes port now and then,
// since closed connections hold on to their pair of ports for a minute.
func cycle(t *testing.T, n int) {
	t.Helper()
	const perPort = 5000
	for ; n > 0; n -= perPort {
		ln := testenv.Listen(t)
		addr := ln.Addr().String()
		served := background(func() error { return acceptLoop(ln, echo) })
		require.NoError(t, repeat(min(n, perPort), 4, func(i int) error { return visit(addr, 1<<(i%17)) }))
		require.NoError(t, ln.Close())
		<-served
	}
}

func TestCyclesLeakNothing(t *testing.T) {
	n := *cycles
	if n == 0 {
		n = scaled(count(2000, 50), 50)
	}
	checkLeaks(t)
	// An open connection keeps its shard open, whose closing would hide a leak.
	pair(t, testenv.Config())
	before := baseline(t)
	warmUp := count(500, 20)
	if onRDM() {
		warmUp = scaled(500, 20) // ofi_rxm makes its pool of send buffers only after some hundred messages.
	}
	cycle(t, warmUp) // The providers' own pools fill.
	before.restored(t)
	heap := ofi.HeapInUse()

	cycle(t, n)
	before.restored(t)
	grown := ofi.HeapInUse() - heap
	t.Logf("%d cycles: from %+v to %+v; the C heap grew by %d bytes", n, before, hold(t), grown)
	// The allocator's per-thread caches count as in use.
	assert.Less(t, grown, int64(128*kib), "C heap")
}
