package fabricnet_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestMemoryLimitThatMakesNoSenseFailsWhereverAFabricIsListed(t *testing.T) {
	if testenv.Provider() != "tcp" {
		t.Skip("it is the same on every provider")
	}
	if !rerun(t, "env", "FABRICNET_MEMORY=4Gigs") {
		return
	}
	for _, cfg := range []fabricnet.Config{on("tcp"), on("verbs", "kernel"), on("kernel", "shm")} {
		checkBothFail(t, cfg, `FABRICNET_MEMORY="4Gigs"`)
	}
	assert.Equal(t, []string{"kernel"}, listed(t, on("kernel")))

	fabricnet.SetMemoryLimit(1 << 30) // The program's own limit replaces the variable.
	assert.Equal(t, []string{"verbs", "kernel"}, listed(t, on("verbs", "kernel")))
}

func TestUnlimitedMemoryCarriesBulkData(t *testing.T) {
	if !rerun(t, "env", "FABRICNET_MEMORY=unlimited") {
		return
	}
	require.EqualValues(t, int64(math.MaxInt64), fabricnet.ReadMetrics().MemoryLimit)
	client, server := testenv.Pair(t)
	transfer(t, client, server, 4<<20)
}
