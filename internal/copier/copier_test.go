package copier

import (
	"flag"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "20261225") // The command line overrides it.
	os.Exit(m.Run())
}

func TestCopyPastCacheIsCopy(t *testing.T) {
	src := make([]byte, 600)
	for i := range src {
		src[i] = byte(1 + i%251)
	}
	rapid.Check(t, func(t *rapid.T) {
		part := func(b []byte, label string) (start, end int) {
			start = rapid.IntRange(0, len(b)).Draw(t, label)
			return start, rapid.IntRange(start, len(b)).Draw(t, label)
		}
		got, want := make([]byte, 600), make([]byte, 600)
		a, b := part(got, "dst")
		c, d := part(src, "src")
		require.Equal(t, copy(want[a:b], src[c:d]), copyPastCache(got[a:b], src[c:d]))
		require.Equal(t, want, got)
	})
}

func TestCopierBypassesTheCacheOnlyForAWhileAfterARunOfSlowCopies(t *testing.T) {
	const piece, fast, slow = 128 << 10, 5 * time.Microsecond, 60 * time.Microsecond
	var c Copier
	for _, took := range []time.Duration{slow, slow, fast, slow, slow} {
		c.note(piece, took)
		require.False(t, c.bypasses(piece))
	}
	c.note(piece, slow)
	bypassed := 0
	for c.bypasses(piece) {
		bypassed += piece
	}
	require.InDelta(t, 64<<20, bypassed, piece)
}
