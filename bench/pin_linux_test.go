package main

import (
	"os"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

func TestOneCoreConfinesEveryThreadAndIsUndone(t *testing.T) {
	expect := func(cores, procs int) {
		t.Helper()
		assert.Equal(t, procs, runtime.GOMAXPROCS(0))
		threads, err := os.ReadDir("/proc/self/task")
		require.NoError(t, err)
		for _, thread := range threads {
			tid, err := strconv.Atoi(thread.Name())
			require.NoError(t, err)
			var set unix.CPUSet
			require.NoError(t, unix.SchedGetaffinity(tid, &set))
			assert.Equal(t, cores, set.Count())
		}
	}
	procs := runtime.GOMAXPROCS(0)
	restore, err := oneCore(t.Context(), bench.End{})
	require.NoError(t, err)
	expect(1, 1)
	require.NoError(t, restore())
	expect(runtime.NumCPU(), procs)
}
