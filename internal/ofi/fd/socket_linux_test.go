package fd

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOwnerOfNoSocketIsClosedToo(t *testing.T) {
	closed := false
	NoSocket.CloseBy(func() { closed = true })
	assert.True(t, closed)
}

func TestOnlyATCPSocketHasFigures(t *testing.T) {
	for _, s := range []Socket{NoSocket, Socket(newSocket(t, unix.AF_UNIX))} {
		assert.Zero(t, s.Acknowledged())
		silence, ok := s.Silence()
		assert.Zero(t, silence)
		assert.False(t, ok)
	}
}

func TestAcknowledgedCountsWhatThePeersKernelHas(t *testing.T) {
	client, server := connect(t, newListener(t))
	before := Socket(client).Acknowledged()
	write(t, client, "hello")
	require.Equal(t, "hello", read(t, server))
	write(t, server, "!") // The answer carries the acknowledgement.
	require.Equal(t, "!", read(t, client))
	assert.Equal(t, before+5, Socket(client).Acknowledged())
}

func TestSilenceStartsProbesThatNeverGiveUp(t *testing.T) {
	client, _ := connect(t, newListener(t))
	_, ok := Socket(client).Silence()
	require.True(t, ok)
	option := func(level, name int) int {
		value, err := unix.GetsockoptInt(client, level, name)
		require.NoError(t, err)
		return value
	}
	assert.Equal(t, 1, option(unix.SOL_SOCKET, unix.SO_KEEPALIVE))
	assert.Equal(t, 1, option(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE))
	assert.Equal(t, 3600, option(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL))
	assert.Equal(t, 127, option(unix.IPPROTO_TCP, unix.TCP_KEEPCNT))
}

func TestSocketIsFlushedWhileTheKernelHasNothingUnsent(t *testing.T) {
	client, _ := connect(t, newListener(t))
	write(t, client, "hello")
	assert.True(t, Socket(client).Flushed())

	var err error
	for b := make([]byte, 64<<10); err == nil; {
		_, err = unix.SendmsgN(client, b, nil, nil, unix.MSG_DONTWAIT)
	}
	require.ErrorIs(t, err, unix.EAGAIN)
	assert.False(t, Socket(client).Flushed())
}
