package fd

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestHangupsLeaveTheBytesThatCameBeforeAReset(t *testing.T) {
	h, err := NewHangups()
	require.NoError(t, err)
	defer h.Close()
	listener := newListener(t)
	_, healthy := connect(t, listener)
	client, server := connect(t, listener)
	h.Add(Socket(healthy))
	h.Add(Socket(server))
	require.False(t, h.Has(Socket(server)))

	write(t, client, "last words")
	// Connecting to no address resets the connection, and keeps the descriptor.
	unspecified := unix.RawSockaddrAny{}
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(client), uintptr(unsafe.Pointer(&unspecified)), unix.SizeofSockaddrAny)
	require.Zero(t, errno)
	require.Eventually(t, func() bool { return h.Has(Socket(server)) }, patience, hangupsEvery)

	pending, err := unix.GetsockoptInt(server, unix.SOL_SOCKET, unix.SO_ERROR)
	require.NoError(t, err)
	assert.Zero(t, pending, "the provider would give the socket up")
	assert.Equal(t, "last words", read(t, server))
	assert.False(t, h.Has(Socket(healthy)))
	h.Remove(Socket(server))
	assert.False(t, h.Has(Socket(server)), "the number may go to another socket")
}
