//go:build unix

package main

import (
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

func TestSetUpsChangeProcsUntilUndone(t *testing.T) {
	before := runtime.GOMAXPROCS(0)
	setUps := make(map[string]bench.SetUp)
	for _, w := range workloads(1) {
		setUps[w.Name] = w.SetUp
	}
	for name, want := range map[string]struct{ client, server int }{
		"ticker":            {before, before},
		"one-proc":          {1, 1},
		"busy-upload":       {before, 2},
		"busy-stream-small": {before, 2},
		"many-procs":        {192, 192},
	} {
		for server, procs := range map[bool]int{false: want.client, true: want.server} {
			undo, err := setUps[name](t.Context(), bench.End{Server: server})
			require.NoError(t, err)
			assert.Equal(t, procs, runtime.GOMAXPROCS(0), name)
			require.NoError(t, undo())
			assert.Equal(t, before, runtime.GOMAXPROCS(0), name)
		}
	}
}

func TestEachHostIsKeptBusyOnce(t *testing.T) {
	children := 0
	setUp := busyHost(func() *exec.Cmd {
		children++
		return exec.Command("sh", "-c", "echo busy; exec cat")
	})
	for _, step := range []struct {
		end      bench.End
		children int
	}{{bench.End{Server: true}, 1}, {bench.End{}, 1}, {bench.End{Remote: true}, 2}} {
		undo, err := setUp(t.Context(), step.end)
		require.NoError(t, err)
		require.NoError(t, undo())
		assert.Equal(t, step.children, children, "%+v", step.end)
	}
}

func TestABusyProcessThatFailsSpoilsTheTrial(t *testing.T) {
	setUp := func(script string) (undo func() error, err error) {
		return busyHost(func() *exec.Cmd { return exec.Command("sh", "-c", script) })(t.Context(), bench.End{Server: true})
	}
	_, err := setUp("exit 1")
	assert.ErrorContains(t, err, "did not start computing")

	undo, err := setUp("echo busy; exit 1")
	require.NoError(t, err)
	assert.ErrorContains(t, undo(), "ended before the trial did")
}
