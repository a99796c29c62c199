//go:build linux

package faults

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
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
	needLibfabric(t)
	if testenv.OnVerbs() {
		t.Skip("the guest is too slow to compile the stand-in")
	}
	if _, err := exec.LookPath("cc"); err != nil {
		testenv.Missing(t, "%v", err)
	}
	t.Parallel()
	lib, err := ofitest.BuildStandIn(t.TempDir())
	require.NoError(t, err)
	path := strings.TrimSuffix(string(lib)+":"+os.Getenv("LD_LIBRARY_PATH"), ":")
	return lib, isolate(t, append(options, withEnv("LD_LIBRARY_PATH="+path), withEnv(standInEnv+"="+string(lib)))...)
}

// withoutStandIn gives a peer the libfabric that is behind the stand-in.
func withoutStandIn() childOption {
	_, path, _ := strings.Cut(os.Getenv("LD_LIBRARY_PATH"), ":")
	return withEnv("LD_LIBRARY_PATH=" + path)
}

func TestFailedCompletionQueueIsReplacedUnderItsConnections(t *testing.T) {
	lib, ok := withStandIn(t)
	if !ok {
		return
	}
	p := startPeer(t, script{}, withoutStandIn())
	c := dial(t, p.addr)
	require.NoError(t, exchange(c, kib))

	require.NoError(t, lib.Cause(ofitest.QueueFails))
	require.NoError(t, await(t, background(func() error { return exchange(c, kib) }), patience()))
	requireCounts(t, 1, 1)
	require.Equal(t, map[string]int64{"queue": 1}, ownMetrics().Failovers)
	require.NoError(t, exchange(c, kib))

	const period = 200 * time.Millisecond
	cpu := self.cpu(t)
	time.Sleep(period)
	require.Less(t, self.cpu(t)-cpu, period/2, "the failed queue is still polled")
	for range 4 {
		require.NoError(t, exchange(dialWith(t, exclusive(true), p.addr), kib))
	}
}

func TestFailedOperationLosesNothingAndLogsTheAdaptersReason(t *testing.T) {
	lib, ok := withStandIn(t)
	if !ok {
		return
	}
	var warnings transcript
	cfg := testenv.Config()
	cfg.Logger = slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
	c := dialWith(t, cfg, startPeer(t, script{}, withoutStandIn()).addr)
	require.NoError(t, exchange(c, kib))

	require.NoError(t, lib.Cause(ofitest.OperationFails))
	require.NoError(t, exchange(c, 8*mib))
	requireCounts(t, 1, 1)
	eventually(t, patience(), func() error {
		if !strings.Contains(warnings.String(), "input/output error (provider error 4: local protection error)") {
			return fmt.Errorf("the log says %q", warnings.String())
		}
		return nil
	})
}

// withAdapters is withStandIn on a host whose loopback interface is on the given adapter.
func withAdapters(t *testing.T, class, adapter string) (lib ofitest.StandIn, ok bool) {
	t.Helper()
	needOneRun(t)
	needRoot(t)
	if lib, ok = withStandIn(t, ownMounts); ok {
		require.NoError(t, unix.Mount("tmpfs", "/sys/class", "tmpfs", 0, ""))
		require.NoError(t, os.Mkdir("/sys/class/"+class, 0o700))
		require.NoError(t, os.MkdirAll("/sys/class/net/lo/device/"+class+"/"+adapter, 0o700))
	}
	return lib, ok
}

func TestProvidersThatNeedHardwareKeepToTheirRules(t *testing.T) {
	testenv.Once(t)
	needTCPProvider(t)
	for name, host := range map[string]struct{ class, adapter, device string }{
		"efa": {"infiniband", "efa_1", "efa_1-rdm"},
		"cxi": {"cxi", "cxi1", "cxi1"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, ok := withAdapters(t, host.class, host.adapter); !ok {
				return
			}
			cfg := providers(name)
			cfg.KeepAlive = -1 // So that no probe ends a sleep.
			c := dialWith(t, cfg, startPeer(t, script{Config: cfg}).addr)
			require.Equal(t, host.device, c.Info().Device)
			require.NoError(t, exchange(c, mib))
			time.Sleep(200 * time.Millisecond) // Both ends fall asleep.
			require.NoError(t, exchange(c, kib))
		})
	}
}

func TestStrayErrorOnEFAReplacesItsEndpoints(t *testing.T) {
	testenv.Once(t)
	needTCPProvider(t)
	lib, ok := withStandIn(t)
	if !ok {
		return
	}
	cfg := providers("efa")
	addr := startPeer(t, script{Config: cfg}).addr
	c := dialWith(t, cfg, addr)
	require.NoError(t, lib.Cause(ofitest.StrayError))
	eventually(t, patience(), func() error {
		require.NoError(t, exchange(c, kib))
		return atMost("recoveries to go", 1-sumOf(fabricnet.ReadMetrics().Providers["efa"].Recoveries), 0)
	})
	require.NoError(t, exchange(dialWith(t, cfg, addr), kib))
}
