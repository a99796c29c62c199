package progress

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// visit has a caller poll n times with a pause before each, and returns the time after.
func visit(d *demand, now Time, n int, pause time.Duration) Time {
	for range n {
		now += pause
		d.noteReturn(now)
		d.noteLeave(now)
	}
	return now
}

func TestOnlyAPromptCallerKeepsALeaseBesideParkedWaiters(t *testing.T) {
	var d demand
	now := visit(&d, time.Minute, 100, 2*promptReturn)
	assert.Equal(t, now+lease, d.leaseEnd(false))
	assert.Zero(t, d.leaseEnd(true))

	now = visit(&d, now, trustedReturns, promptReturn)
	assert.Equal(t, now+shortLease, d.leaseEnd(true))
}

func TestOtherWaitersAtWorkEndTheTrust(t *testing.T) {
	for _, disturb := range []func(*demand){(*demand).distrust, func(d *demand) { d.noteWake(time.Minute, false) }} {
		var d demand
		now := visit(&d, time.Minute, 100, µs)
		disturb(&d)
		visit(&d, now, trustedReturns-1, µs)
		assert.Zero(t, d.leaseEnd(true))
	}
}

func TestACrowdIsSeveralWaitersWokenCloseTogether(t *testing.T) {
	var d demand
	now := time.Minute
	d.noteWake(now, true)
	d.noteWake(now, false)
	assert.False(t, d.crowded(now), "it was the same waiter")
	now += 2 * crowdPeriod
	d.noteWake(now, true)
	assert.False(t, d.crowded(now), "it was long after")
	d.noteWake(now, true)
	assert.True(t, d.crowded(now))
	assert.False(t, d.crowded(now+crowdPeriod))
}
