package fd

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func newWaitSet(t *testing.T) *WaitSet {
	s, err := NewWaitSet()
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func addQueue(t *testing.T, s *WaitSet, events bool) int {
	fd := newEvent(t)
	require.NoError(t, s.AddQueue(fd, events))
	return fd
}

func assertReady(t *testing.T, s *WaitSet, wantWork, wantEvents bool) {
	t.Helper()
	work, events := s.Ready()
	assert.Equal(t, wantWork, work, "work")
	assert.Equal(t, wantEvents, events, "events")
}

// wakes runs cause in the first step of a sleep, and reports whether a later step finds work.
func wakes(s *WaitSet, cause func()) (woken bool) {
	s.SetAlarm(time.Now().Add(patience))
	first := true
	s.Sleep(func() bool {
		if first {
			first = false
			cause()
			return false
		}
		woken, _ = s.Ready()
		return woken
	})
	return woken
}

func TestReadyTellsEventsFromCompletions(t *testing.T) {
	s := newWaitSet(t)
	completions, events := addQueue(t, s, false), addQueue(t, s, true)
	assertReady(t, s, false, false)
	raise(t, completions)
	assertReady(t, s, true, false)
	raise(t, events)
	assertReady(t, s, true, true)
}

func TestQueueWakesAnArmedSet(t *testing.T) {
	s := newWaitSet(t)
	queue := addQueue(t, s, false)
	assert.True(t, wakes(s, func() { raise(t, queue) }))
}

func TestDisarmedSetIgnoresQueuesUntilItIsArmed(t *testing.T) {
	s := newWaitSet(t)
	completions, events := addQueue(t, s, false), addQueue(t, s, true)
	s.SetArmed(false)
	raise(t, completions)
	raise(t, events)
	assertReady(t, s, false, false)
	assert.True(t, wakes(s, func() { s.SetArmed(true) }))
	assertReady(t, s, true, true)
}

func TestWatchWakesADisarmedSet(t *testing.T) {
	s, source := newWaitSet(t), newEvent(t)
	require.NoError(t, s.Watch(source))
	s.SetArmed(false)
	assert.True(t, wakes(s, func() { raise(t, source) }))
	assertReady(t, s, true, true)
	s.Unwatch(source)
	assertReady(t, s, false, false)
}

func TestDropQueuesKeepsWhatIsWatched(t *testing.T) {
	s, source := newWaitSet(t), newEvent(t)
	require.NoError(t, s.Watch(source))
	raise(t, addQueue(t, s, true))
	s.DropQueues()
	s.SetArmed(false)
	s.SetArmed(true)
	assertReady(t, s, false, false)
	raise(t, source)
	assertReady(t, s, true, true)
}

func TestAlarmEndsASleepAndCanBeCleared(t *testing.T) {
	s := newWaitSet(t)
	queue := addQueue(t, s, false)
	assert.False(t, wakes(s, func() { s.SetAlarm(time.Now().Add(time.Millisecond)) }))

	s.SetAlarm(time.Time{})
	steps := 0
	s.Sleep(func() bool {
		raise(t, queue)
		steps++
		return steps == 2
	})
	assert.Equal(t, 2, steps)
}

func TestWaitSetRefusesABadDescriptor(t *testing.T) {
	s := newWaitSet(t)
	assert.ErrorIs(t, s.Watch(-1), unix.EBADF)
	assert.ErrorIs(t, s.AddQueue(-1, false), unix.EBADF)
}

func TestWaitSetIsKeptFromChildrenAndLeavesItsMembersOpen(t *testing.T) {
	queue := newEvent(t)
	before := takeSnapshot()
	s, err := NewWaitSet()
	require.NoError(t, err)
	assert.NoError(t, s.AddQueue(queue, false))
	assert.Equal(t, before, takeSnapshot())
	s.Close()
	assert.Contains(t, takeSnapshot(), queue)
}
