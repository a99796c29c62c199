package fd

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestMuteSignalMasksOnlyTheUnixSocket(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	signal, signaller, event := own(t, pair[0], err), own(t, pair[1], err), newEvent(t)
	epoll := newEpoll(t, event, signal)
	readable := func() (fds []int) {
		events := make([]unix.EpollEvent, 4)
		n, err := unix.EpollWait(epoll, events, 0)
		require.NoError(t, err)
		for _, e := range events[:n] {
			fds = append(fds, int(e.Fd))
		}
		return fds
	}
	raise(t, event)
	write(t, signaller, "x")
	require.ElementsMatch(t, []int{event, signal}, readable())

	require.True(t, MuteSignal(epoll))
	assert.Equal(t, []int{event}, readable())
	assert.Equal(t, "x", read(t, signal))
}

func TestMuteSignalReportsThatItFoundNone(t *testing.T) {
	assert.False(t, MuteSignal(newEpoll(t, newEvent(t), newListener(t))), "other members")
	assert.False(t, MuteSignal(newEpoll(t)), "an empty set")
	assert.False(t, MuteSignal(newEvent(t)), "not a set")
	assert.False(t, MuteSignal(-1), "not a descriptor")
}
