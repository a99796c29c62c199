package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestStreamsEcho(t *testing.T) {
	testenv.Listen(t).Close() // Skips, or fails in CI, if the provider is missing.
	t.Setenv("FABRICNET_PROVIDERS", testenv.Provider())
	var out strings.Builder
	require.NoError(t, run(&out))
	assert.Contains(t, out.String(), "echoed over the "+testenv.Provider()+" provider")
}
