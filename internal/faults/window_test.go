//go:build linux

package faults

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// requirePromisedWindow has both ends write before either reads.
func requirePromisedWindow(t *testing.T, piece int, ends ...*fabricnet.Conn) {
	t.Helper()
	for _, c := range ends {
		for out := new(flow); out.done < promisedWindow; {
			require.NoError(t, out.write(c, piece), "after %d bytes", out.done)
		}
	}
	for _, c := range ends {
		require.NoError(t, new(flow).read(c, promisedWindow))
	}
}

func TestBothEndsWriteTheWindowBeforeReading(t *testing.T) {
	for _, piece := range []int{promisedWindow, 16} {
		t.Run(strconv.Itoa(piece), func(t *testing.T) {
			client, server := pair(t, testenv.Config())
			requirePromisedWindow(t, piece, client, server)
		})
	}
}

func TestFullWindowsBlockNeitherCreditNorClose(t *testing.T) {
	t.Parallel()
	client, server := pair(t, keepAlive(probeInterval))
	var totals [2]int
	var writes [2]<-chan error
	for i, c := range []*fabricnet.Conn{client, server} {
		out := flow{seed: i}
		fill(t, c, &out)
		totals[i] = out.done + mib
		writes[i] = background(func() error { return errors.Join(out.write(c, mib), c.CloseWrite()) })
	}
	staysBlocked(t, 5*probeInterval, writes[:]...)

	require.NoError(t, (&flow{seed: 0}).finish(server, totals[0]))
	require.NoError(t, <-writes[0])
	staysBlocked(t, 0, writes[1])
	require.NoError(t, (&flow{seed: 1}).finish(client, totals[1]))
	require.NoError(t, <-writes[1])
}

// notReadyCounters reads the RDMA devices' counts of messages that found no
// receive posted. iWARP has none, since it breaks the connection instead.
func notReadyCounters(t *testing.T) map[string]string {
	t.Helper()
	if !testenv.OnVerbs() {
		return nil
	}
	paths, err := filepath.Glob("/sys/class/infiniband/*/ports/*/hw_counters/*rnr*")
	require.NoError(t, err)
	if os.Getenv("RDMA_DRIVER") == "rxe" {
		require.NotEmpty(t, paths)
	}
	time.Sleep(20 * time.Millisecond) // The kernel serves a cached value for 10 ms.
	counters := make(map[string]string)
	for _, path := range paths {
		value, err := os.ReadFile(path)
		require.NoError(t, err)
		counters[path] = string(value)
	}
	return counters
}

func TestTinyWritesNeverOverrunPausedReceiver(t *testing.T) {
	p := startPeer(t, script{})
	c := dial(t, p.addr)
	require.NoError(t, exchange(c, 1))
	before := notReadyCounters(t)

	p.pause(t)
	writes := count(100_000, 20_000)
	for out := new(flow); out.done < writes; {
		require.NoError(t, out.write(c, 1))
	}
	p.resume(t)

	require.NoError(t, new(flow).read(c, writes))
	assert.Equal(t, before, notReadyCounters(t))
}
