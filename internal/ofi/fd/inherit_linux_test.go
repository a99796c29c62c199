package fd

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A queue opens what a provider's does.
type queue struct {
	t         *testing.T
	meanwhile func() // what another thread does as the call begins
	fds       []int
}

func newQueue(t *testing.T) *queue {
	q := &queue{t: t, meanwhile: func() {}}
	t.Cleanup(q.close)
	return q
}

func (q *queue) add(fd int, err error) {
	require.NoError(q.t, err)
	q.fds = append(q.fds, fd)
}

func (q *queue) openSocket() error {
	q.meanwhile()
	q.add(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0))
	return nil
}

func (q *queue) open() error {
	err := q.openSocket()
	q.add(unix.EpollCreate1(0))
	q.add(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0))
	return err
}

func (q *queue) close() {
	for _, fd := range q.fds {
		unix.Close(fd)
	}
	q.fds = nil
}

func (q *queue) call() Call { return Call{Key: q, Open: q.open, Undo: q.close} }

// learn makes the first call with the queue's key.
func (q *queue) learn() {
	require.NoError(q.t, KeepFromChildren(q.call()))
	assertMarked(q.t, true, q.fds...)
	q.close()
}

// freeLowNumbers has each of the next n calls lose its first number to a close.
func (q *queue) freeLowNumbers(n int) {
	var low []int
	for range n {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		require.NoError(q.t, err)
		low = append(low, fd)
	}
	q.meanwhile = func() {
		if len(low) > 0 {
			unix.Close(low[len(low)-1])
			low = low[:len(low)-1]
		}
	}
}

func assertMarked(t *testing.T, want bool, fds ...int) {
	t.Helper()
	require.NotEmpty(t, fds)
	for _, fd := range fds {
		assert.Equal(t, want, marked(t, fd), "descriptor %d", fd)
	}
}

// lookalikes opens, for the program, one of each kind that a queue has.
func lookalikes(t *testing.T) []int {
	return []int{newSocket(t, unix.AF_INET), newEpoll(t), newSocket(t, unix.AF_UNIX)}
}

func TestKeepFromChildrenMarksOnlyWhatIsNew(t *testing.T) {
	q := newQueue(t)
	for _, result := range []error{assert.AnError, nil, nil, assert.AnError} {
		programs := lookalikes(t)
		c := q.call()
		c.Open = func() error {
			require.NoError(t, q.open())
			return result
		}
		assert.Equal(t, result, KeepFromChildren(c))
		assertMarked(t, true, q.fds...)
		assertMarked(t, false, programs...)
		q.close()
	}
}

func TestKnownCallNeedsNoSearch(t *testing.T) {
	q := newQueue(t)
	q.learn()
	var file int
	q.meanwhile = func() {
		fd, err := unix.Open(os.Args[0], unix.O_RDONLY, 0)
		file = own(t, fd, err)
	}
	before := Searches()
	require.NoError(t, KeepFromChildren(q.call()))
	assertMarked(t, true, q.fds...)
	assertMarked(t, false, file)
	assert.Equal(t, before, Searches())
}

func TestCallThatLosesARaceIsMadeAgain(t *testing.T) {
	for races, searched := range map[int]bool{1: false, probeAttempts + 1: true} {
		q := newQueue(t)
		q.learn()
		q.freeLowNumbers(races)
		programs := lookalikes(t)
		before := Searches()
		require.NoError(t, KeepFromChildren(q.call()))
		assert.Len(t, q.fds, 3)
		assertMarked(t, true, q.fds...)
		assertMarked(t, false, programs...)
		assert.Equal(t, searched, Searches() > before)
	}
}

func TestCallThatCannotBeUndoneIsCompletedByASearch(t *testing.T) {
	q := newQueue(t)
	programs := lookalikes(t)
	q.learn()
	q.freeLowNumbers(1)
	require.NoError(t, KeepFromChildren(Call{Key: q, Open: q.open}))
	assertMarked(t, true, q.fds...)
	assertMarked(t, false, programs...)
}

func TestDescriptorInDoubtIsLeftAlone(t *testing.T) {
	q := newQueue(t)
	q.learn()
	q.freeLowNumbers(1)
	programs := lookalikes(t)
	require.NoError(t, KeepFromChildren(Call{Key: q, Open: q.open}))
	assertMarked(t, true, q.fds[1:]...)
	assertMarked(t, false, programs...)
}

func TestSearchReachesATableThatHasGrown(t *testing.T) {
	old := newEvent(t)
	var high int
	require.NoError(t, KeepFromChildren(Call{Key: t, Open: func() error {
		fd, err := unix.FcntlInt(uintptr(old), unix.F_DUPFD, 700)
		high = own(t, fd, err)
		return nil
	}}))
	assert.True(t, marked(t, high))
	assert.False(t, marked(t, old))
}

func TestSnapshotHoldsOnlyInheritableDescriptors(t *testing.T) {
	open, kept := newEvent(t), newEvent(t)
	unix.CloseOnExec(kept)
	s := takeSnapshot()
	assert.Contains(t, s, open)
	assert.NotContains(t, s, kept)
}

func TestMarkMembersReachesInnerSetsAndNoReusedNumber(t *testing.T) {
	socket, reused, outside := newListener(t), newListener(t), newListener(t)
	inner := newEpoll(t, socket, reused)
	copied, err := unix.Dup(reused)
	own(t, copied, err)
	require.NoError(t, unix.Dup3(outside, reused, 0))
	MarkMembers(newEpoll(t, inner))
	assertMarked(t, true, inner, socket)
	assertMarked(t, false, reused, outside)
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

func TestCaptureSocketTakesOnlyTheNewSocket(t *testing.T) {
	for races, searched := range map[int]bool{0: false, 1: false, probeAttempts + 1: true} {
		programs := lookalikes(t)
		q := newQueue(t)
		q.freeLowNumbers(races)
		before := Searches()
		s, err := CaptureSocket(q.openSocket, q.close)
		require.NoError(t, err)
		assert.Equal(t, q.fds, []int{int(s)})
		assertMarked(t, true, q.fds...)
		assertMarked(t, false, programs...)
		assert.Equal(t, searched, Searches() > before)
	}
}

func TestCaptureSocketFollowsOurOwnCloses(t *testing.T) {
	low, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	q := newQueue(t)
	q.meanwhile = func() { Socket(low).CloseBy(func() { unix.Close(low) }) }
	s, err := CaptureSocket(q.openSocket, func() { t.Error("the probe missed") })
	require.NoError(t, err)
	assert.Equal(t, Socket(low), s)
}

func TestCaptureSocketMayFindNone(t *testing.T) {
	for _, result := range []error{nil, assert.AnError} {
		s, err := CaptureSocket(func() error { return result }, func() {})
		assert.Equal(t, result, err)
		assert.Equal(t, NoSocket, s)
	}
}
