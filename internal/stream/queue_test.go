package stream

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fabricnet/fabricnet/internal/ring"
)

// heap is a pool's memory.
type heap struct{}

// Register spoils the memory when it is freed, so that a use after that shows as wrong bytes.
func (heap) Register(size int) (ring.Region, error) {
	b := make([]byte, size)
	return ring.Region{Bytes: b, Free: func() { clear(b) }}, nil
}

func (heap) WantTrim() {}

func TestQueueBehavesAsASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const loanSize = 4 << 10
		pool := ring.NewPool(heap{}, &newSet(1<<30).budget.Registered, false)
		defer pool.Flush()
		var q queue
		var want []byte

		upTo := func(n int) int { return rapid.IntRange(0, n).Draw(t, "n") }
		some := func(most int) []byte { return noise[upTo(1<<20):][:1+upTo(most-1)] }
		write := func(to *queue) {
			b := some(2*chunkSize + 1)
			to.write(b)
			want = append(want, b...)
		}
		lend := func(to *queue) {
			b, loan := some(loanSize), pool.Borrow(loanSize)
			to.push(segment{data: loan.Bytes[:copy(loan.Bytes, b)], loan: loan})
			want = append(want, b...)
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(*rapid.T) { write(&q) },
			"lend":  func(*rapid.T) { lend(&q) },
			"read": func(t *rapid.T) {
				b := make([]byte, upTo(len(want)+10))
				n := q.read(b)
				require.Equal(t, min(len(b), len(want)), n)
				require.True(t, bytes.Equal(want[:n], b[:n]))
				want = want[n:]
			},
			"peek": func(t *rapid.T) {
				n := upTo(len(want))
				require.True(t, bytes.Equal(want[:n], slices.Concat(q.peek(nil, n)...)))
			},
			"discard": func(*rapid.T) {
				n := upTo(len(want))
				q.discard(n)
				want = want[n:]
			},
			"takeAll": func(t *rapid.T) {
				var other queue
				lend(&other)
				write(&other)
				q.takeAll(&other)
				require.Zero(t, other.len)
				require.Zero(t, other.loaned)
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
			"spill": func(t *rapid.T) {
				before := q.loaned
				q.spill(1 + upTo(2*loanSize))
				require.LessOrEqual(t, q.loaned, max(before-loanSize, 0))
			},
			"": func(t *rapid.T) {
				loans, _ := pool.Count()
				require.Equal(t, loans*(ring.Headroom+loanSize), q.loaned)
				require.Equal(t, len(want), q.len)
				require.Equal(t, len(want) == 0, q.segments.Len() == 0)
			},
		})

		require.True(t, bytes.Equal(want, slices.Concat(q.peek(nil, q.len)...)))
		q.clear()
		loans, _ := pool.Count()
		require.Zero(t, loans)
	})
}
