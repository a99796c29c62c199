//go:build linux

package faults

import (
	"context"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// A hardship is what the soak's host goes through for a while.
type hardship struct {
	name string
	// shortage is set if dials may fail meanwhile. Connections must not.
	shortage bool
	// begin gets a server that has just started, and that lives until end is called.
	begin func(t *testing.T, rng *rand.Rand, server *peer) (end func())
}

func hardships(s *soak) []hardship {
	return []hardship{
		{"a cut fabric", true, s.cutFabric},
		{"calm", false, func(*testing.T, *rand.Rand, *peer) func() { return func() {} }},
		{"busy goroutines", false, busyGoroutines},
		{"busy neighbours", false, busyNeighbours},
		{"little registered memory", true, littleMemory},
		{"windows full of unread data", true, unreadData},
		{"few descriptors here", true, func(t *testing.T, rng *rand.Rand, _ *peer) func() {
			return self.leaveDescriptors(t, rng.IntN(12))
		}},
		{"few descriptors at a server", true, func(t *testing.T, rng *rand.Rand, server *peer) func() {
			return server.leaveDescriptors(t, rng.IntN(12))
		}},
	}
}

// cutFabric breaks the endpoints to the soak's servers, where their control sockets can be spared. It is mended
// before a sender leaves, which would lose what is on its way.
func (s *soak) cutFabric(t *testing.T, rng *rand.Rand, _ *peer) (end func()) {
	switch {
	case testenv.Provider() == "tcp":
		for range 1 + rng.IntN(4) {
			testenv.CutSockets(t, s.targets[rng.IntN(len(s.targets))].Load().addr)
			time.Sleep(time.Duration(rng.IntN(200)) * time.Millisecond)
		}
	case testenv.Provider() == "verbs" && os.Getenv("RDMA_DRIVER") == "rxe":
		mend := cutRDMA(t)
		time.Sleep(time.Duration(rng.IntN(3000)) * time.Millisecond)
		mend()
	}
	return func() {}
}

func busyGoroutines(t *testing.T, rng *rand.Rand, _ *peer) (end func()) {
	ctx, stop := context.WithCancel(t.Context())
	var busy sync.WaitGroup
	for range runtime.GOMAXPROCS(0) << rng.IntN(4) {
		busy.Go(func() {
			for ctx.Err() == nil {
				for x := uint32(3); x < 1<<20; x += 2 {
				}
			}
		})
	}
	return func() {
		stop()
		busy.Wait()
	}
}

func busyNeighbours(t *testing.T, _ *rand.Rand, _ *peer) (end func()) {
	s := script{Plain: true, Computing: runtime.NumCPU()}
	first, second := startPeer(t, s), startPeer(t, s)
	return func() {
		first.kill(t)
		second.kill(t)
	}
}

func littleMemory(_ *testing.T, rng *rand.Rand, _ *peer) (end func()) {
	before := fabricnet.SetMemoryLimit(rng.Int64N(1 << rng.IntN(24)))
	return func() { fabricnet.SetMemoryLimit(before) }
}

// unreadData has a peer flood connections that nobody accepts, under a small limit.
func unreadData(t *testing.T, _ *rand.Rand, _ *peer) (end func()) {
	ln := testenv.Listen(t)
	flood := startPeer(t, script{Role: pouring, Dials: scaled(40, 2), Addr: ln.Addr().String()})
	before := fabricnet.SetMemoryLimit(16 * mib)
	return func() {
		fabricnet.SetMemoryLimit(before)
		flood.kill(t)
		require.NoError(t, ln.Close())
	}
}

// startTarget starts a server that may be busy, or short of memory, for life.
func startTarget(t *testing.T, rng *rand.Rand) *target {
	switch rng.IntN(6) {
	case 0:
		return &target{peer: startPeer(t, script{Computing: 1 << rng.IntN(3)})}
	case 1:
		return &target{peer: startPeer(t, script{}, withEnv("FABRICNET_MEMORY=2MiB")), poor: true}
	}
	return &target{peer: startPeer(t, script{})}
}
