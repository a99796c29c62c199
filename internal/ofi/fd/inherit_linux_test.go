package fd

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestKeepFromChildrenMarksOnlyWhatIsNew(t *testing.T) {
	for _, result := range []error{nil, assert.AnError} {
		old := newEvent(t)
		var event, socket int
		err := KeepFromChildren(func() error {
			event, socket = newEvent(t), newSocket(t, unix.AF_INET)
			return result
		})
		assert.Equal(t, result, err)
		assert.True(t, marked(t, event))
		assert.True(t, marked(t, socket))
		assert.False(t, marked(t, old))
	}
}

func TestSnapshotListsOnlyInheritableDescriptors(t *testing.T) {
	open, kept := newEvent(t), newEvent(t)
	unix.CloseOnExec(kept)
	s := TakeSnapshot()
	assert.Contains(t, s, open)
	assert.NotContains(t, s, kept)
	assert.IsIncreasing(t, s)
}

func TestMarkOthersReachesATableThatHasGrown(t *testing.T) {
	old := newEvent(t)
	s := TakeSnapshot()
	high, err := unix.FcntlInt(uintptr(old), unix.F_DUPFD, 700)
	own(t, high, err)
	WithoutForks(s.MarkOthers)
	assert.True(t, marked(t, high))
	assert.False(t, marked(t, old))
}

func TestWithoutForksHoldsTheForkLock(t *testing.T) {
	canFork := func() bool {
		ok := syscall.ForkLock.TryLock()
		if ok {
			syscall.ForkLock.Unlock()
		}
		return ok
	}
	during := true
	WithoutForks(func() { during = canFork() })
	assert.False(t, during)
	assert.True(t, canFork())
}

func TestCaptureSocketTakesTheNewSocket(t *testing.T) {
	old := newSocket(t, unix.AF_INET)
	var opened int
	s, err := CaptureSocket(func() error {
		opened = newSocket(t, unix.AF_INET)
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, Socket(opened), s)
	assert.True(t, marked(t, opened))
	assert.False(t, marked(t, old))
}

func TestCaptureSocketSearchesWhenItsNumberIsTaken(t *testing.T) {
	// The search must pass over sockets that are in use, claimed or not TCP.
	listener, local, taken := newListener(t), newSocket(t, unix.AF_UNIX), newSocket(t, unix.AF_INET)
	client, server := connect(t, listener)
	Socket(taken).Claim()
	defer Socket(taken).Unclaim()
	var event, opened int
	s, err := CaptureSocket(func() error {
		event, opened = newEvent(t), newSocket(t, unix.AF_INET)
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, Socket(opened), s)
	assert.True(t, marked(t, opened))
	for _, fd := range []int{listener, local, taken, client, server, event} {
		assert.False(t, marked(t, fd), "descriptor %d", fd)
	}
}

func TestCaptureSocketMayFindNone(t *testing.T) {
	for _, result := range []error{nil, assert.AnError} {
		s, err := CaptureSocket(func() error { return result })
		assert.Equal(t, result, err)
		assert.Equal(t, NoSocket, s)
	}
}
