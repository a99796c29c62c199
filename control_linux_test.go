package fabricnet_test

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/testenv"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// These tests are about what lets a Dialer and a ListenConfig take the place of package net's.

func onSocket(f func(fd int) error) func(_, _ string, c syscall.RawConn) error {
	return func(_, _ string, c syscall.RawConn) (err error) {
		closed := c.Control(func(fd uintptr) { err = f(int(fd)) })
		return errors.Join(closed, err)
	}
}

func TestOtherNetworksAreLeftToPackageNet(t *testing.T) {
	path := filepath.Join(t.TempDir(), "socket")
	ln, err := fabricnet.Listen("unix", path)
	require.NoError(t, err)
	defer ln.Close()
	c, err := fabricnet.DialPooled(t.Context(), "unix", path)
	require.NoError(t, err)
	defer c.Close()
	exchange(t, c.(*net.UnixConn), accept(t, ln.(*net.UnixListener)))

	veto := errors.New("not there")
	_, err = (&fabricnet.Dialer{Control: onSocket(func(int) error { return veto })}).Dial("udp", "127.0.0.1:9")
	assert.ErrorIs(t, err, veto)
}

func TestControlCanRefuseADialOnEveryProvider(t *testing.T) {
	address := testenv.Listen(t).Addr().String()
	for _, cfg := range []fabricnet.Config{testenv.Config(), on("kernel"), on(testenv.Provider(), "kernel")} {
		var asked []string
		veto := errors.New("that address is private")
		_, err := (&fabricnet.Dialer{Config: cfg, ControlContext: func(_ context.Context, network, address string, _ syscall.RawConn) error {
			asked = append(asked, network+" "+address)
			return veto
		}}).Dial("tcp", address)
		assert.EqualError(t, err, "dial tcp "+address+": that address is private")
		assert.ErrorIs(t, err, veto)
		assert.Equal(t, []string{"tcp4 " + address}, asked)
	}
}

func TestControlThatSteersTheSocketKeepsToTCP(t *testing.T) {
	if !isolated(t) {
		return
	}
	cfg := on("shm", "kernel")
	for reason, steer := range map[string]func(fd int) error{
		"":             func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 1000) },
		"marked":       func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, 7) },
		"an interface": func(fd int) error { return unix.BindToDevice(fd, "lo") },
		"an address":   func(fd int) error { return unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 2}}) },
	} {
		requireSkips := func(skipped []fabricnet.Skip) {
			if reason == "" {
				require.Empty(t, skipped)
			} else {
				require.Contains(t, skipped[0].Reason, reason)
			}
		}
		ln, err := listen(t, cfg, "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		c, err := (&fabricnet.Dialer{Config: cfg, Control: onSocket(steer)}).Dial("tcp", ln.Addr().String())
		require.NoError(t, err)
		requireSkips(infoOf(t, c).Skipped)
		exchange(t, c, accept(t, ln))
		require.NoError(t, c.Close())

		if reason != "an address" {
			ln, err = (&fabricnet.ListenConfig{Config: cfg, Control: onSocket(steer)}).Listen(t.Context(), "tcp", "127.0.0.1:0")
			require.NoError(t, err)
			requireSkips(ln.(*fabricnet.Listener).Info().Skipped)
			require.NoError(t, ln.Close())
			ln, err = (&fabricnet.ListenConfig{Config: on("shm"), Control: onSocket(steer)}).Listen(t.Context(), "tcp", "127.0.0.1:0")
			if require.Equal(t, reason == "", err == nil, err); err == nil {
				require.NoError(t, ln.Close())
			}
		}
	}
}

func TestListenersShareAPortThroughControl(t *testing.T) {
	lc := fabricnet.ListenConfig{
		Config:  on("shm", "kernel"),
		Control: onSocket(func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) }),
	}
	first, err := lc.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	second, err := lc.Listen(t.Context(), "tcp", first.Addr().String())
	require.NoError(t, errors.Join(err, first.Close()))
	defer second.Close()
	eventually(t, func() bool { return len(second.(*fabricnet.Listener).Info().Providers) == 2 })
}

func TestKeepAliveConfigReachesBothEnds(t *testing.T) {
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: 41 * time.Second, Interval: 42 * time.Second, Count: 43}
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: on("kernel"), KeepAliveConfig: keepAlive})
	client, err := (&fabricnet.Dialer{Config: on("kernel"), KeepAliveConfig: keepAlive}).Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	for _, c := range []net.Conn{client, accept(t, ln)} {
		raw, err := netutil.Inside[transport.Conn](c).PeekConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(fd uintptr) {
			for option, want := range map[int]int{unix.TCP_KEEPIDLE: 41, unix.TCP_KEEPINTVL: 42, unix.TCP_KEEPCNT: 43} {
				got, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, option)
				assert.NoError(t, err)
				assert.Equal(t, want, got)
			}
		}))
	}
}
