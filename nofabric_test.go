//go:build !cgo || nofabric

package fabricnet_test

import (
	"testing"

	"github.com/fabricnet/fabricnet/internal/testenv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoFabricBuildSaysWhatIsMissing(t *testing.T) {
	remedy := "nofabric"
	if testenv.BuiltWith("CGO_ENABLED", "0") {
		remedy = "CGO_ENABLED"
	}
	checkBothFail(t, on("verbs", "tcp"), "no usable provider", "libfabric", remedy)
}

func TestNoFabricBuildFallsBackToKernel(t *testing.T) {
	cfg := on("verbs", "kernel")
	ln, err := listen(t, cfg, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c, err := dial(t, cfg, "tcp", ln.Addr().String())
	require.NoError(t, err)
	exchange(t, c, accept(t, ln))

	info := infoOf(t, c)
	assert.Equal(t, "kernel", info.Provider)
	require.Len(t, info.Skipped, 1)
	assert.Contains(t, info.Skipped[0].Reason, "libfabric")
}
