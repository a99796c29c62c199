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
	assert.Equal(t, now+lease, d.leaseEnd(false, false))
	assert.Zero(t, d.leaseEnd(true, false))

	now = visit(&d, now, trustedReturns, promptReturn)
	assert.Equal(t, now+shortLease, d.leaseEnd(true, false))
}

func TestOtherWaitersAtWorkEndTheTrust(t *testing.T) {
	for _, disturb := range []func(*demand){(*demand).notePark, func(d *demand) { d.noteWake(time.Minute, false) }} {
		var d demand
		now := visit(&d, time.Minute, 100, µs)
		disturb(&d)
		visit(&d, now, trustedReturns-1, µs)
		assert.Zero(t, d.leaseEnd(true, false))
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

func TestLeaseIsShortAmidDialsAndNoneAfterAClose(t *testing.T) {
	const now = time.Second
	var d demand
	d.noteDial(now)
	d.noteLeave(now)
	assert.Equal(t, now+shortLease, d.leaseEnd(false, true))
	d.noteLeave(now + dialPeriod)
	assert.Equal(t, now+dialPeriod+lease, d.leaseEnd(false, true))
	d.doubt()
	assert.Zero(t, d.leaseEnd(false, true))
	assert.NotZero(t, d.leaseEnd(false, false), "nobody can dial it")
}
