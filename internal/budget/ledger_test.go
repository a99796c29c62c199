package budget

import (
	"math"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type fixedLocks struct{ limit, pinned int64 }

func (l *fixedLocks) Limit() int64  { return l.limit }
func (l *fixedLocks) Pinned() int64 { return l.pinned }

func TestQueuesAreMeasuredOnlyBetweenRegistrations(t *testing.T) {
	locks := &fixedLocks{limit: 8 << 20}
	l := &New(locks).Registered
	c := Claim{Size: MinClaim, Pins: true}
	growQueuesMeanwhile := func() {
		before := l.PinnedLimit()
		locks.pinned += 2 << 20
		l.MeasureQueues()
		assert.Equal(t, before, l.PinnedLimit())
	}

	err := l.Take(c, func() error {
		growQueuesMeanwhile()
		return syscall.ENOMEM
	})
	require.ErrorIs(t, err, syscall.ENOMEM)
	assert.EqualValues(t, 6<<20, l.PinnedLimit())

	require.NoError(t, l.Take(c, func() error { return nil }))
	l.Give(c, growQueuesMeanwhile)
	assert.EqualValues(t, 4<<20, l.PinnedLimit())
}

func TestQueuesTakeTheirShareOnlyOfALimit(t *testing.T) {
	for locks, want := range map[fixedLocks]int64{
		{8 << 20, 0}:             7 << 20,
		{8 << 20, 3 << 20}:       5 << 20,
		{8 << 20, 9 << 20}:       0,
		{math.MaxInt64, 3 << 20}: math.MaxInt64,
	} {
		l := &New(&locks).Registered
		l.MeasureQueues()
		assert.Equal(t, want, l.PinnedLimit(), "%+v", locks)
	}
}
