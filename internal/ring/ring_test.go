package ring

import (
	"flag"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "20261225") // The command line overrides it.
	os.Exit(m.Run())
}

func TestRingBehavesAsASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r Ring[int]
		var want []int
		for i, op := range rapid.SliceOf(rapid.IntRange(0, 4)).Draw(t, "ops") {
			switch {
			case op < 2:
				r.Push(i)
				want = append(want, i)
			case op == 2:
				r.PushFront(i)
				want = slices.Insert(want, 0, i)
			case len(want) == 0:
			case op == 3:
				require.Equal(t, want[0], r.Pop())
				want = want[1:]
			default:
				require.Equal(t, want[len(want)-1], r.PopBack())
				want = want[:len(want)-1]
			}
			require.Equal(t, len(want), r.Len())
			for j, v := range want {
				require.Equal(t, v, *r.At(j))
			}
		}
	})
}
