package fabricnet_test

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func pooledPair(t *testing.T, provider string) (client net.Conn, raw syscall.RawConn, server net.Conn) {
	needProvider(t)
	ln, err := listen(t, on(provider), "tcp", testenv.Addr())
	require.NoError(t, err)
	client, err = (&fabricnet.Dialer{Config: on(provider)}).DialPooled(t.Context(), "tcp", ln.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	raw, err = client.(syscall.Conn).SyscallConn()
	require.NoError(t, err)
	return client, raw, accept(t, ln)
}

func peek(fd uintptr) string {
	switch n, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT); {
	case errors.Is(err, syscall.EAGAIN):
		return "quiet"
	case n > 0:
		return "data"
	}
	return "ended"
}

// awaitNews waits in the RawConn until a peek finds something.
func awaitNews(raw syscall.RawConn) (state string, err error) {
	err = raw.Read(func(fd uintptr) bool {
		state = peek(fd)
		return state != "quiet"
	})
	return state, err
}

func TestPooledDescriptorTellsAPeekTheState(t *testing.T) {
	for _, provider := range []string{testenv.Provider(), "kernel"} {
		client, raw, server := pooledPair(t, provider)
		assert.Equal(t, provider, infoOf(t, client).Provider)
		requireState := func(want string) {
			t.Helper()
			if want != "quiet" {
				got, err := awaitNews(raw)
				require.NoError(t, err)
				require.Equal(t, want, got)
			}
			require.NoError(t, raw.Control(func(fd uintptr) { assert.Equal(t, want, peek(fd)) }))
		}
		requireState("quiet")
		require.NoError(t, client.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
		_, err := awaitNews(raw)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.NoError(t, client.SetReadDeadline(time.Now().Add(patience)))

		for _, last := range []bool{false, true} {
			_, err = server.Write([]byte("ab"))
			require.NoError(t, err)
			if last {
				require.NoError(t, server.Close())
			}
			requireState("data")
			got := make([]byte, 2)
			_, err = io.ReadFull(client, got)
			require.NoError(t, err)
			require.Equal(t, "ab", string(got))
			if !last {
				requireState("quiet")
			}
		}
		requireState("ended")
		require.NoError(t, client.Close())
		require.ErrorIs(t, raw.Control(func(uintptr) {}), net.ErrClosed)
	}
}

func TestOptionsReachAKernelSocket(t *testing.T) {
	client, raw, _ := pooledPair(t, "kernel")
	options := client.(tcpOptions)
	require.NoError(t, errors.Join(
		options.SetNoDelay(false), options.SetReadBuffer(20_000), options.SetWriteBuffer(30_000),
		options.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Interval: 5 * time.Second, Count: 3}),
		options.SetKeepAlivePeriod(7*time.Second), options.SetKeepAlive(false),
	))
	for _, option := range []struct{ level, name, want int }{
		{syscall.IPPROTO_TCP, syscall.TCP_NODELAY, 0},
		{syscall.SOL_SOCKET, syscall.SO_RCVBUF, 40_000}, // Linux doubles both sizes.
		{syscall.SOL_SOCKET, syscall.SO_SNDBUF, 60_000},
		{syscall.SOL_SOCKET, syscall.SO_KEEPALIVE, 0},
		{syscall.IPPROTO_TCP, syscall.TCP_KEEPIDLE, 7},
		{syscall.IPPROTO_TCP, syscall.TCP_KEEPINTVL, 5},
		{syscall.IPPROTO_TCP, syscall.TCP_KEEPCNT, 3},
	} {
		require.NoError(t, raw.Control(func(fd uintptr) {
			got, err := syscall.GetsockoptInt(int(fd), option.level, option.name)
			assert.Equal(t, option.want, got, "option %d: %v", option.name, err)
		}))
	}
}

func TestPooledDescriptorCarriesNoPayload(t *testing.T) {
	fabricPair(t)
	client, raw, server := pooledPair(t, testenv.Provider())
	data := randomBytes(100_000)
	sent := sendAndClose(server, data)
	_, err := awaitNews(raw)
	require.NoError(t, err)
	for range 2 { // The MySQL driver reads.
		require.NoError(t, raw.Control(func(fd uintptr) {
			n, err := syscall.Read(int(fd), make([]byte, 100))
			assert.Equal(t, 1, n, err)
			_, err = syscall.Write(int(fd), []byte{1})
			assert.ErrorIs(t, err, syscall.EPIPE)
		}))
	}
	require.ErrorIs(t, raw.Write(func(uintptr) bool { return true }), errors.ErrUnsupported)

	// Package net tries sendfile on whatever is a syscall.Conn.
	a, b := socketPair(t, "tcp", "127.0.0.1:0")
	copied := run(func() error {
		_, err := io.CopyN(a, client, int64(len(data)))
		return errors.Join(err, a.Close())
	})
	requireReads(t, b, data)
	require.NoError(t, errors.Join(<-sent, <-copied))
}

func TestPooledDescriptorServesSeveralCallersAtOnce(t *testing.T) {
	for _, provider := range []string{testenv.Provider(), "kernel"} {
		client, raw, server := pooledPair(t, provider)
		_, err := server.Write([]byte("a"))
		require.NoError(t, err)
		_, err = awaitNews(raw)
		require.NoError(t, err)
		require.NoError(t, raw.Read(func(uintptr) bool {
			assert.NoError(t, raw.Control(func(fd uintptr) { assert.Equal(t, "data", peek(fd)) }))
			return true
		}))

		var peeks atomic.Int64
		peekUntilClosed := func() (err error) {
			for ; err == nil; peeks.Add(1) {
				err = raw.Control(func(fd uintptr) { assert.Equal(t, "data", peek(fd)) })
			}
			return err
		}
		first, second := run(peekUntilClosed), run(peekUntilClosed)
		eventually(t, func() bool { return peeks.Load() > 100 })
		require.NoError(t, client.Close())
		require.ErrorIs(t, <-first, net.ErrClosed)
		require.ErrorIs(t, <-second, net.ErrClosed)
	}
}

func TestPooledDescriptorShowsNoCallerAnOlderState(t *testing.T) {
	client, raw, server := pooledPair(t, testenv.Provider())
	looking := run(func() (err error) {
		for err == nil {
			err = raw.Control(func(uintptr) {})
		}
		return err
	})
	for range 1000 {
		_, err := server.Write([]byte("a"))
		require.NoError(t, err)
		state, err := awaitNews(raw)
		require.NoError(t, err)
		require.Equal(t, "data", state)
		_, err = client.Read(make([]byte, 1))
		require.NoError(t, err)
	}
	require.NoError(t, client.Close())
	require.ErrorIs(t, <-looking, net.ErrClosed)
}

func TestPooledDescriptorDoesNotEndWhileBytesAreLent(t *testing.T) {
	fabricPair(t)
	client, raw, server := pooledPair(t, testenv.Provider())
	require.NoError(t, <-sendAndClose(server, []byte("ab")))
	eventually(t, func() bool {
		_, err := client.Write([]byte{1}) // The peer's reset follows its end of the file.
		return err != nil
	})
	_, err := client.(interface {
		ReadFunc(func([]byte) int) (int, error)
	}).ReadFunc(func([]byte) int {
		assert.NoError(t, raw.Control(func(uintptr) {}))
		return 1
	})
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { assert.Equal(t, "data", peek(fd)) }))
}

func TestCopyOfAFileThatBypassesThePageCache(t *testing.T) {
	data := randomBytes(4 << 20)
	f, err := os.OpenFile(fileWith(t, data).Name(), os.O_RDONLY|syscall.O_DIRECT, 0)
	if errors.Is(err, syscall.EINVAL) {
		t.Skip("the temporary directory's file system has no O_DIRECT")
	}
	require.NoError(t, err)
	defer f.Close()
	client, server := testenv.Pair(t)
	sent := run(func() error {
		_, err := io.Copy(client, f)
		return errors.Join(err, client.Close())
	})
	requireReads(t, server, data)
	require.NoError(t, <-sent)
}
