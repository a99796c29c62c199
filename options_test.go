package fabricnet_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// tcpOptions is what software asserts a connection to have.
type tcpOptions interface {
	SetLinger(int) error
	SetNoDelay(bool) error
	SetKeepAlive(bool) error
	SetKeepAlivePeriod(time.Duration) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
	SetReadBuffer(int) error
	SetWriteBuffer(int) error
}

func setAll(c tcpOptions) []error {
	return []error{
		c.SetLinger(-1), c.SetNoDelay(true), c.SetKeepAlive(true), c.SetKeepAlivePeriod(time.Minute),
		c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true}), c.SetReadBuffer(64 << 10), c.SetWriteBuffer(64 << 10),
	}
}

func TestOptionsWorkUntilClose(t *testing.T) {
	for _, pair := range []func(*testing.T) (a, b net.Conn){providerPair, kernelPair} {
		a, b := pair(t)
		require.NoError(t, errors.Join(append(setAll(a.(tcpOptions)), setAll(b.(tcpOptions))...)...))
		transfer(t, a, b, 1<<20)
		transfer(t, b, a, 1<<20)
		require.NoError(t, a.Close())
		for _, err := range setAll(a.(tcpOptions)) {
			require.ErrorIs(t, err, net.ErrClosed)
			assert.Equal(t, "set", err.(*net.OpError).Op) //nolint:errorlint // It is the outermost, as in package net.
		}
	}
	for _, err := range setAll(new(fabricnet.Conn)) {
		assert.Error(t, err)
	}
}

func TestReadBufferIsWhatAPeerCanWriteUnread(t *testing.T) {
	// With less than the least, programs that write before they read would deadlock, as they do not on TCP.
	const least = 384 << 10
	for set, size := range map[int]int{16 << 10: least, 1 << 20: 1 << 20, 8 << 20: 8 << 20} {
		client, server := fabricPair(t)
		require.NoError(t, server.SetReadBuffer(set))
		transfer(t, client, server, 4<<20) // That would have made the window grow.
		written := run(func() error {
			_, err := client.Write(make([]byte, 2*size))
			return err
		})
		require.Eventually(t, func() bool { return server.Stats().Unread > size*3/4 }, patience, time.Millisecond)
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		require.ErrorIs(t, <-written, os.ErrDeadlineExceeded)
		assert.LessOrEqual(t, server.Stats().Unread, size)
		require.NoError(t, client.CloseWrite())
		_, err := io.Copy(io.Discard, server)
		require.NoError(t, err)
	}
}

func TestDeviceMeansNothingToOtherProviders(t *testing.T) {
	if testenv.OnVerbs() {
		t.Skip("verbs has devices")
	}
	t.Setenv("FABRICNET_DEVICE", "mlx5_0")
	client, server := testenv.Pair(t)
	exchange(t, client, server)
}

func TestDeviceIsTheOnlyOneUsed(t *testing.T) {
	peer := os.Getenv("RDMA_PEER_ADDR")
	if peer == "" || !testenv.OnVerbs() {
		t.Skip("needs the two devices of scripts/rdma-vm; make test-rdma runs this")
	}
	onDevice := func(name string) fabricnet.Config {
		cfg := testenv.Config()
		cfg.Device = name
		return cfg
	}
	ln, err := listen(t, onDevice(" RDMA1 "), "tcp4", ":0")
	require.NoError(t, err)
	for _, device := range []string{"rdma0", "rdma1"} {
		client, err := dial(t, onDevice(device), "tcp", at(peer, ln))
		require.NoError(t, err)
		server := accept(t, ln)
		exchange(t, client, server)
		assert.Equal(t, []string{device, "rdma1"}, []string{infoOf(t, client).Device, infoOf(t, server).Device})
	}
	named := fabricnet.Dialer{Config: onDevice("rdma0"), LocalAddr: &net.TCPAddr{Port: 5000}}
	client, err := named.Dial("tcp", at(peer, ln))
	require.NoError(t, err)
	assert.Equal(t, "rdma0", infoOf(t, client).Device)
	require.NoError(t, client.Close())
	_, err = dial(t, testenv.Config(), "tcp", at(testenv.Host(), ln))
	require.Error(t, err, "the listener serves another device")

	_, err = listen(t, onDevice("rdma1"), "tcp", testenv.Addr())
	require.ErrorContains(t, err, "not an address of the device rdma1")
	_, err = listen(t, onDevice("rdma7"), "tcp", testenv.Addr())
	require.ErrorIs(t, err, fabricnet.ErrUnavailable)
	require.ErrorContains(t, err, "choose from rdma0, rdma1")
}
