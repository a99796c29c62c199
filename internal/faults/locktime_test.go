//go:build linux && locktime

package faults

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// BenchmarkLockHolds times every hold of a shard's lock in this process, which
// sends the bulk and has both ends of the short connections.
func BenchmarkLockHolds(b *testing.B) {
	measure := func(b *testing.B, op func() error) {
		require.NoError(b, op())
		progress.TakeHolds()
		for b.Loop() {
			require.NoError(b, op())
		}
		h := progress.TakeHolds()
		b.ReportMetric(float64(h.Total)/float64(h.Count), "mean-ns/hold")
		b.ReportMetric(float64(h.Longest.Microseconds()), "longest-µs")
		b.ReportMetric(float64(h.Long)/float64(b.N), "long-holds/op")
	}
	b.Run("bulk", func(b *testing.B) {
		c := testenv.Dial(b, startPeer(b, script{Role: sinking}).addr)
		measure(b, func() error {
			_, err := c.Write(noise()[:mib])
			return err
		})
	})
	b.Run("churn", func(b *testing.B) {
		addr := serve(b, testenv.Listen(b), echo)
		testenv.Dial(b, addr) // This keeps a shard or a session open.
		measure(b, func() error { return visit(addr, 1) })
	})
}
