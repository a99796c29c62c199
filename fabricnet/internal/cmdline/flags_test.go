package cmdline

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSizeFlagTakesUnits(t *testing.T) {
	for text, want := range map[string]int{"4096": 4096, "1MiB": 1 << 20, "1.5k": 1536, " 2 gb": 2 << 30, "1e6": 1e6} {
		flags := NewFlags(Command{})
		size := flags.Size("size", 1, "")
		require.NoError(t, flags.Parse([]string{"--size", text}))
		assert.Equal(t, want, *size, text)
	}
}
