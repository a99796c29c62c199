//go:build linux

package faults

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ofi/ofitest"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests put a stand-in between the binding and libfabric. It also aborts a
// process whose load of the library was unsafe for a thread in getenv.

const standInEnv = "FABRICNET_TEST_STANDIN"

// withStandIn is isolate on a stand-in for libfabric, which peers get too.
func withStandIn(t *testing.T, options ...childOption) (lib ofitest.StandIn, ok bool) {
	t.Helper()
	if isChild(t) {
		return ofitest.StandIn(os.Getenv(standInEnv)), true
	}
	needFabric(t)
	if testenv.OnVerbs() {
		t.Skip("the guest is too slow to compile the stand-in")
	}
	if _, err := exec.LookPath("cc"); err != nil {
		testenv.Missing(t, "%v", err)
	}
	t.Parallel()
	lib, err := ofitest.BuildStandIn(t.TempDir())
	require.NoError(t, err)
	return lib, isolate(t, append(options, withEnv("LD_LIBRARY_PATH="+string(lib)), withEnv(standInEnv+"="+string(lib)))...)
}

func TestFailedCompletionQueueResetsItsConnectionsAndIsReplaced(t *testing.T) {
	lib, ok := withStandIn(t)
	if !ok {
		return
	}
	p := startPeer(t, script{}, withEnv("LD_LIBRARY_PATH="))
	c := dial(t, p.addr)
	require.NoError(t, exchange(c, kib))

	require.NoError(t, lib.Cause(ofitest.QueueFails))
	err := await(t, background(func() error { return exchange(c, kib) }), patience())
	require.ErrorIs(t, err, syscall.ECONNRESET)
	require.ErrorContains(t, err, "fi_cq_read")

	const period = 200 * time.Millisecond
	cpu := self.cpu(t)
	time.Sleep(period)
	require.Less(t, self.cpu(t)-cpu, period/2, "the failed queue is still polled")
	for range 4 {
		require.NoError(t, exchange(dialWith(t, exclusive(true), p.addr), kib))
	}
}
