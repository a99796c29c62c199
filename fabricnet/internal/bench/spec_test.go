package bench

import (
	"context"
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestApplySetsProcsUntilRestored(t *testing.T) {
	before := runtime.GOMAXPROCS(0)
	for sp, want := range map[spec]int{
		{Ticker: true}:     before,
		{OneProc: true}:    1,
		{BusyServer: true}: 2,
		{ManyProcs: true}:  192,
	} {
		restore, err := sp.apply(t.Context(), nil)
		require.NoError(t, err)
		assert.Equal(t, want, runtime.GOMAXPROCS(0), "%+v", sp)
		require.NoError(t, restore())
		assert.Equal(t, before, runtime.GOMAXPROCS(0), "%+v", sp)
	}
}

func TestEachHostIsKeptBusyOnce(t *testing.T) {
	sp := spec{Ticker: true, BusyHost: true, BusyServer: true}
	assert.Equal(t, spec{Ticker: true}, sp.forClient(true))
	assert.Equal(t, spec{Ticker: true, BusyHost: true}, sp.forClient(false))
}

func TestABusyProcessThatFailsSpoilsTheTrial(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip(err)
	}
	shell := func(script string) BusyCommand {
		return func(ctx context.Context) *exec.Cmd { return exec.CommandContext(ctx, "sh", "-c", script) }
	}
	sp := spec{BusyHost: true}
	_, err := sp.apply(t.Context(), shell("exit 1"))
	assert.ErrorContains(t, err, "did not start computing")

	restore, err := sp.apply(t.Context(), shell("echo busy; exit 1"))
	require.NoError(t, err)
	assert.ErrorContains(t, restore(), "ended before the trial did")
}
