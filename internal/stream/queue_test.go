package stream

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fabricnet/fabricnet/internal/ring"
)

func TestQueueBehavesAsASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const loanSize = 4 << 10
		var link fakeLink
		var q queue
		var want []byte

		upTo := func(n int) int { return rapid.IntRange(0, n).Draw(t, "n") }
		some := func(most int) []byte { return noise[upTo(1<<20):][:1+upTo(most-1)] }
		t.Repeat(map[string]func(*rapid.T){
			"write": func(*rapid.T) {
				b := some(2*chunkSize + 1)
				q.write(b)
				want = append(want, b...)
			},
			"lend": func(*rapid.T) {
				b, loan := some(loanSize), link.borrow(loanSize)
				q.push(segment{data: loan.Bytes[:copy(loan.Bytes, b)], loan: loan})
				want = append(want, b...)
			},
			"read": func(t *rapid.T) {
				b := make([]byte, upTo(len(want)+10))
				n := q.read(b)
				require.Equal(t, min(len(b), len(want)), n)
				require.True(t, bytes.Equal(want[:n], b[:n]))
				want = want[n:]
			},
			"discard": func(*rapid.T) {
				n := upTo(len(want))
				q.discard(n)
				want = want[n:]
			},
			"pushFront": func(t *rapid.T) {
				if q.len == 0 {
					t.Skip("there is nothing to pop")
				}
				s := q.pop()
				n := upTo(len(s.data) - 1)
				s.data, want = s.data[n:], want[n:]
				q.pushFront(s)
			},
			"evict": func(t *rapid.T) {
				before := q.loaned
				q.evict(1 + upTo(2*loanSize))
				require.LessOrEqual(t, q.loaned, max(before-loanSize, 0))
			},
			"": func(t *rapid.T) {
				require.Equal(t, link.lent*(ring.Headroom+loanSize), q.loaned)
				require.Equal(t, len(want), q.len)
				require.Equal(t, len(want) == 0, q.segments.Len() == 0)
			},
		})

		got := make([]byte, upTo(len(want)))
		require.True(t, bytes.Equal(want[:len(got)], got[:q.read(got)]))
		q.clear()
		require.Zero(t, link.lent)
	})
}
