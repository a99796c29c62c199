package ring

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestQueuesAreMeasuredOnlyBetweenRegistrations(t *testing.T) {
	const earlier = 12345
	var l ledger
	l.limit.Store(1 << 30)
	l.locked.Store(8 << 20)
	c := claim{size: minArena, pins: true}
	measureMeanwhile := func() {
		l.queues.Store(earlier)
		l.measureQueues()
		assert.EqualValues(t, earlier, l.queues.Load())
	}

	err := l.take(c, func() error {
		measureMeanwhile()
		return syscall.ENOMEM
	})
	require.ErrorIs(t, err, syscall.ENOMEM)
	assert.Equal(t, pinnedByProcess(), l.queues.Load())

	require.NoError(t, l.take(c, func() error { return nil }))
	l.give(c, measureMeanwhile)
	assert.Equal(t, pinnedByProcess(), l.queues.Load())
}
