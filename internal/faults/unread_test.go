//go:build linux

package faults

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about programs that write before anybody reads, and that
// work on TCP because its buffers take so much.

// windowFloor can be written on any connection, however full the others are.
const windowFloor = 8 * kib

// runningWindow can be written to a peer that runs and does not read.
func runningWindow() int {
	if onKernel() {
		return 2 * mib // The kernel's 4 MiB include its own overhead.
	}
	return 4 * mib
}

// needCrowds skips where each connection is an endpoint, of which thousands cost too much.
func needCrowds(t *testing.T) {
	t.Helper()
	if testenv.Exclusive() {
		t.Skip("applies to shared endpoints only")
	}
}

// pairsOn returns both ends of n new connections to ln.
func pairsOn(t *testing.T, ln *fabricnet.Listener, n int) (clients, servers []*fabricnet.Conn) {
	t.Helper()
	for range n {
		clients = append(clients, dial(t, ln.Addr().String()))
		servers = append(servers, accept(t, ln))
	}
	return clients, servers
}

// requireWriteThenRead has both ends of each connection write n bytes before any end reads.
func requireWriteThenRead(t *testing.T, n int, clients, servers []*fabricnet.Conn) {
	t.Helper()
	for i, c := range slices.Concat(clients, servers) {
		out := flow{seed: i}
		require.NoError(t, c.SetDeadline(time.Now().Add(patience()))) // A busy machine spends much of the first on a crowd's dials.
		require.NoError(t, out.write(c, n), "end %d, after %d bytes", i, out.done)
	}
	for i, c := range slices.Concat(servers, clients) {
		require.NoError(t, (&flow{seed: i}).read(c, n))
	}
}

func TestBothEndsWriteMegabytesBeforeReading(t *testing.T) {
	t.Parallel()
	clients, servers := pairsOn(t, testenv.Listen(t), count(3, 1))
	requireWriteThenRead(t, runningWindow(), clients, servers)
}

func TestClientPipelinesAMegabyteBeforeReading(t *testing.T) {
	t.Parallel()
	const total = 1_000_000
	request := count(100, 2000)
	c := dial(t, startPeer(t, script{}).addr)
	for out := new(flow); out.done < total; {
		require.NoError(t, out.write(c, request), "after %d bytes", out.done)
	}
	require.NoError(t, new(flow).read(c, total))
}

func TestIdleConnectionsLeaveARunningPeerItsWindows(t *testing.T) {
	needCrowds(t)
	t.Parallel()
	ln := testenv.Listen(t)
	clients, servers := pairsOn(t, ln, count(1500, 100))
	requireWriteThenRead(t, 1, clients, servers)

	// The oldest connection was made before the crowd, and the newest after it.
	client, server := pairsOn(t, ln, 1)
	requireWriteThenRead(t, runningWindow(), append(client, clients[0]), append(server, servers[0]))
}

func TestIdleConnectionsLeaveAStoppedPeerItsWindow(t *testing.T) {
	needCrowds(t)
	t.Parallel()
	p := startPeer(t, script{})
	dialMany(t, p.addr, count(1500, 100))
	c := dial(t, p.addr)

	p.pause(t)
	var out flow
	require.NoError(t, out.write(c, promisedWindow), "after %d bytes", out.done)
	p.resume(t)
	require.NoError(t, new(flow).read(c, promisedWindow))
}

// stuffWait is how long a connection must take nothing before it counts as full.
func stuffWait() time.Duration { return time.Duration(count(10, 100)) * time.Millisecond }

// stuff writes up to n bytes of the zero flow on each connection, until it has
// taken none for as long as wait, and returns their sum. It spares the race
// detector a goroutine for each.
func stuff[C net.Conn](conns []C, n int, wait time.Duration) (int64, error) {
	var taken atomic.Int64
	err := repeat(len(conns), 256, func(i int) error {
		c, out := conns[i], new(flow)
		defer func() { taken.Add(int64(out.done)) }()
		if err := out.write(c, windowFloor/2); err != nil {
			return fmt.Errorf("connection %d: %w", i, err)
		}
		for before := 0; out.done > before; {
			before = out.done
			err := errors.Join(c.SetWriteDeadline(time.Now().Add(wait)), out.write(c, n-out.done))
			if !errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
		}
		return nil
	})
	return taken.Load(), err
}

func TestUnreadConnectionsLeaveANewOneRoomToExchange(t *testing.T) {
	needCrowds(t)
	t.Parallel()
	// The crowd can use up the smaller limit without writing a gigabyte.
	for _, limit := range []string{"1GiB", "16MiB"} {
		t.Run(limit, func(t *testing.T) {
			if !isolate(t, withEnv("FABRICNET_MEMORY="+limit)) {
				return
			}
			n := count(1700, 200)
			ln := testenv.Listen(t)
			unread, _ := pairsOn(t, ln, n)
			taken, err := stuff(unread, 32*mib/n, stuffWait())
			require.NoError(t, err)
			t.Logf("%d connections took %d bytes", n, taken)

			client, server := pairsOn(t, ln, 1)
			requireWriteThenRead(t, 5000, client, server)
		})
	}
}

// footprint returns the memory that this process keeps. That is only its heap
// under the race detector, whose own memory would swamp the rest.
func footprint(t *testing.T) int64 {
	t.Helper()
	heap := heapInUse()
	if testenv.BuiltWith("-race", "true") {
		return heap
	}
	if strings.Contains(testenv.Provider(), ";ofi_") { // What these take for each endpoint is outside the budget.
		return heap + fabricnet.ReadMetrics().RegisteredBytes
	}
	debug.FreeOSMemory()
	return int64(self.resident(t))
}

func TestFloodOfUnreadConnectionsStaysWithinTheMemoryLimit(t *testing.T) {
	testenv.Once(t)
	needSharing(t)
	if !isolate(t) { // It occupies two cores, so it is not parallel.
		return
	}
	const (
		bookkeeping = 4 * kib  // for each connection
		fixed       = 16 * mib // for the endpoints' rings, and for the runtime
	)
	fabricnet.SetMemoryLimit(floodLimit)
	n := count(17_000, 500)
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: testenv.Config(), Backlog: n + 1})
	pairsOn(t, ln, 1) // It loads what stays loaded.
	before := footprint(t)

	p := startPeer(t, script{Role: stuffing, Size: 8 * floodLimit / n, Wait: stuffWait(), Dials: n, Addr: ln.Addr().String()})
	var taken int64
	line := p.readLine(t)
	_, err := fmt.Sscanf(line, "%d <nil>", &taken)
	require.NoError(t, err, "the peer says: %s", line)
	require.Greater(t, taken, int64(floodLimit/4), "the peer has hardly written")
	awaitStandstill(t)

	grown, buffered := footprint(t)-before, fabricnet.ReadMetrics().BufferedBytes
	t.Logf("%d connections took %d MiB: %d MiB are buffered, and %d MiB are kept", n, taken>>20, buffered>>20, grown>>20)
	assert.LessOrEqual(t, buffered, int64(floodLimit))
	assert.Less(t, grown, int64(floodLimit+fixed+n*(windowFloor+bookkeeping)))
	for range 100 {
		require.NoError(t, new(flow).read(accept(t, ln), windowFloor/2))
	}
}
