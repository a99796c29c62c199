package budget

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestShareIsAnEighthOfWhatTheOthersLeaveForTheNeed(t *testing.T) {
	b := New(ProcessLocks{})
	b.SetLimit(1 << 20) // The quota has 16 MiB all the same.
	q := &b.Buffered
	shares := func(held int) []int {
		return []int{q.Share(held, Spare), q.Share(held, Unasked), q.Share(held, Unread), q.Share(held, Flowing)}
	}
	empty := []int{512 << 10, 1 << 20, 1536 << 10, 2 << 20}
	assert.Equal(t, empty, shares(0))
	q.Charge(8 << 20)
	assert.Equal(t, []int{0, 0, 512 << 10, 1 << 20}, shares(0))
	assert.Equal(t, empty, shares(8<<20), "what the asker holds does not count against it")
}
