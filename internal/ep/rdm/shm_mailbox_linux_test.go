package rdm

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyASleeperAsksToBeWokenWhenThePeerHasPolled(t *testing.T) {
	m := &mailbox{mine: new(atomic.Uint32), theirs: new(atomic.Uint32)}
	wanted := func() bool { return m.theirs.Load()&boxWanted != 0 }
	m.theirs.Store(boxMail)
	assert.False(t, m.flushed())
	assert.False(t, wanted(), "an end that polls needs no wake-up")

	assert.True(t, m.Arm())
	assert.True(t, wanted(), "it has gone to sleep since")

	m.theirs.Store(boxMail)
	assert.False(t, m.flushed())
	assert.True(t, wanted(), "it was asleep already")

	m.Disarm()
	m.theirs.Store(0)
	assert.False(t, m.Arm(), "the peer has polled just before")
	assert.True(t, m.Arm())
}
