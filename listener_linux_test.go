package fabricnet_test

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func adopt(t *testing.T, cfg fabricnet.Config, ln net.Listener) *fabricnet.Listener {
	t.Helper()
	adopted, err := (&fabricnet.ListenConfig{Config: cfg}).Adopt(t.Context(), ln)
	require.NoError(t, err)
	t.Cleanup(func() { _ = adopted.Close() })
	return adopted.(*fabricnet.Listener)
}

// inherited returns a function that gives further listeners on one TCP socket.
func inherited(t *testing.T, address string) func() net.Listener {
	ln, err := net.Listen("tcp", address)
	require.NoError(t, err)
	defer ln.Close()
	// With the listener's own File, FileListener makes the socket blocking for a
	// moment, and an Accept that begins then can never be ended.
	raw, err := ln.(*net.TCPListener).SyscallConn()
	require.NoError(t, err)
	var file *os.File
	require.NoError(t, raw.Control(func(fd uintptr) {
		dup, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		require.NoError(t, err)
		file = os.NewFile(uintptr(dup), "socket")
	}))
	t.Cleanup(func() { _ = file.Close() })
	return func() net.Listener {
		ln, err := net.FileListener(file)
		require.NoError(t, err)
		return ln
	}
}

// reusingPort returns a function that gives listeners with sockets of their own, on one port.
func reusingPort(t *testing.T, address string) func() net.Listener {
	lc := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			assert.NoError(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
		})
	}}
	return func() net.Listener {
		ln, err := lc.Listen(t.Context(), "tcp", address)
		require.NoError(t, err)
		address = ln.Addr().String()
		return ln
	}
}

func TestAdoptServesKernelWhateverIsListed(t *testing.T) {
	plain := listenTCP(t)
	ln := adopt(t, on("tcp"), plain)
	info := ln.Info()
	assert.Equal(t, []string{"kernel"}, info.Providers)
	assert.Contains(t, info.Skipped, fabricnet.Skip{Provider: "tcp", Reason: "it needs the TCP port, which the adopted listener has"})
	assert.Equal(t, plain.Addr().String(), ln.Addr().String())
	c, err := dial(t, on("kernel"), "tcp", ln.Addr().String())
	require.NoError(t, err)
	exchange(t, c, accept(t, ln))

	require.NoError(t, ln.Close())
	require.ErrorIs(t, ln.Close(), net.ErrClosed)
	require.ErrorIs(t, plain.Close(), net.ErrClosed)
	_, err = ln.Accept()
	require.ErrorIs(t, err, net.ErrClosed)
}

func TestAdoptDropsTheListenersDeadline(t *testing.T) {
	plain := listenTCP(t)
	require.NoError(t, plain.(*net.TCPListener).SetDeadline(time.Unix(1, 0)))
	ln := adopt(t, on("kernel"), plain)
	c, err := dial(t, on("kernel"), "tcp", ln.Addr().String())
	require.NoError(t, err)
	exchange(t, c, accept(t, ln))
}

func TestClosingTheAdoptedSocketItselfEndsAccept(t *testing.T) {
	plain := listenTCP(t)
	ln := adopt(t, on("kernel"), plain)
	require.NoError(t, ln.SetDeadline(time.Now().Add(time.Minute)))
	require.NoError(t, plain.Close())
	for range 2 {
		_, err := ln.Accept()
		require.ErrorIs(t, err, net.ErrClosed)
	}
}

func TestClosedListenerCannotBeAdopted(t *testing.T) {
	plain := listenTCP(t)
	require.NoError(t, plain.Close())
	_, err := (&fabricnet.ListenConfig{Config: on("kernel")}).Adopt(t.Context(), plain)
	require.ErrorIs(t, err, net.ErrClosed)
}

func TestFailedAdoptLeavesTheListener(t *testing.T) {
	plain := listenTCP(t)
	_, err := (&fabricnet.ListenConfig{Config: on("verb")}).Adopt(t.Context(), plain)
	require.ErrorContains(t, err, "unknown provider")
	_, err = new(fabricnet.ListenConfig).Adopt(t.Context(), struct{ net.Listener }{plain})
	require.ErrorContains(t, err, "has to be a *net.TCPListener")
	require.NoError(t, plain.Close())
}

func TestAdoptedListenerBindsAFabricOnceItIsFree(t *testing.T) {
	t.Run("inherited", func(t *testing.T) { requireBindsOnceFree(t, inherited(t, testenv.Addr())) })
	t.Run("SO_REUSEPORT", func(t *testing.T) { requireBindsOnceFree(t, reusingPort(t, testenv.Addr())) })
}

func TestAdoptedWildcardBindsAFabricOnceItIsFree(t *testing.T) {
	if besideKernel(t); isolated(t) {
		requireBindsOnceFree(t, inherited(t, ":0"))
	}
}

func TestAdoptInAnotherNamespaceDoesNotBindInThisOne(t *testing.T) {
	cfg := besideKernel(t)
	if testenv.OnVerbs() {
		t.Skip("a new network namespace has no RDMA device")
	}
	if !isolated(t) {
		return
	}
	runtime.LockOSThread() // The thread ends with the test.
	require.NoError(t, unix.Unshare(unix.CLONE_NEWNET))
	socket := inherited(t, ":0")
	old, next := adopt(t, cfg, socket()), adopt(t, cfg, socket())
	assert.Equal(t, cfg.Providers, old.Info().Providers)
	assert.Equal(t, []string{"kernel"}, next.Info().Providers)
	assert.Contains(t, next.Info().Skipped[0].Reason, "the process's own network namespace")
}

func TestFabricWhosePortIsPrivilegedIsSkipped(t *testing.T) {
	if os.Getenv("RDMA_DRIVER") != "rxe" || testenv.Provider() != "verbs" {
		t.Skip("needs verbs, and root; make test-rdma runs this")
	}
	// Docker lowers this to 0. It frees TCP's ports, and not RDMA's.
	if !rerun(t, "sh", "-c", `f=/proc/sys/net/ipv4/ip_unprivileged_port_start; echo 1023 >$f; trap "echo 1024 >$f" EXIT; "$@"`, "sh") {
		return
	}
	socket, err := net.Listen("tcp", net.JoinHostPort(testenv.Host(), "443"))
	require.NoError(t, err)
	require.NoError(t, syscall.Setuid(65534))
	info := adopt(t, on("verbs", "kernel"), socket).Info()
	assert.Equal(t, []string{"kernel"}, info.Providers)
	assert.Contains(t, info.Skipped[0].Reason, "CAP_NET_BIND_SERVICE")

	ln, err := listen(t, on("verbs", "kernel"), "tcp", net.JoinHostPort(testenv.Host(), "1023"))
	require.NoError(t, err)
	assert.Equal(t, info, ln.(*fabricnet.Listener).Info())
	for _, cfg := range []fabricnet.Config{on("verbs"), on("verbs", "kernel")} {
		_, err = listen(t, cfg, "tcp", net.JoinHostPort(testenv.Host(), "80"))
		assert.ErrorIs(t, err, syscall.EACCES)
	}
}

func TestAdoptedSocketOfAnotherNamespaceGetsNoFabricInThisOne(t *testing.T) {
	cfg := besideKernel(t)
	if testenv.OnVerbs() {
		t.Skip("it needs a process of its own, which isolated does not start in the guest")
	}
	if !isolated(t) {
		return
	}
	var socket net.Listener
	require.NoError(t, <-run(func() (err error) {
		runtime.LockOSThread() // The thread ends with the goroutine.
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			socket, err = net.Listen("tcp", ":0")
		}
		return err
	}))
	info := adopt(t, cfg, socket).Info()
	assert.Equal(t, []string{"kernel"}, info.Providers)
	assert.Contains(t, info.Skipped[0].Reason, "another network namespace")
}

func requireBindsOnceFree(t *testing.T, socket func() net.Listener) {
	cfg := besideKernel(t)
	old, next := adopt(t, cfg, socket()), adopt(t, cfg, socket())
	assert.Equal(t, cfg.Providers, old.Info().Providers)
	assert.Equal(t, []string{"kernel"}, next.Info().Providers)
	assert.Contains(t, next.Info().Skipped[0].Reason, "as soon as it is free")
	require.NoError(t, adopt(t, cfg, socket()).Close(), "one that never gets the port")

	require.NoError(t, old.Close())
	eventually(t, func() bool { return slices.Equal(cfg.Providers, next.Info().Providers) })
	exchange(t, testenv.Dial(t, at(testenv.Host(), next)), testenv.Accept(t, next))
}

func TestClosingAnAdoptedListenerLosesNoClient(t *testing.T) {
	cfg := besideKernel(t)
	for round := range 10 {
		ln := adopt(t, cfg, inherited(t, testenv.Addr())())
		var served atomic.Int64
		var all sync.WaitGroup
		all.Go(func() {
			c, err := ln.Accept()
			for ; err == nil; c, err = ln.Accept() {
				_, err = c.Write([]byte{1})
				assert.NoError(t, errors.Join(err, c.Close()))
				served.Add(1)
			}
			assert.ErrorIs(t, err, net.ErrClosed)
		})
		dialer := fabricnet.Dialer{Config: testenv.Config()}
		dialer.Exclusive = round%5 == 4
		for range 4 {
			all.Go(func() {
				for {
					c, err := dialer.Dial("tcp", ln.Addr().String())
					if err != nil {
						return
					}
					_, err = io.ReadFull(c, make([]byte, 1))
					assert.NoError(t, errors.Join(err, c.Close()))
				}
			})
		}
		eventually(t, func() bool { return served.Load() > 3 })
		require.NoError(t, ln.Close())
		all.Wait()
	}
}

func TestAdoptedListenerHandsOutItsBacklogAfterClose(t *testing.T) {
	cfg := besideKernel(t)
	ln := adopt(t, cfg, inherited(t, testenv.Addr())())
	before := len(fabricnet.Connections())
	for _, provider := range cfg.Providers {
		_, err := dial(t, on(provider), "tcp", ln.Addr().String())
		require.NoError(t, err)
	}
	eventually(t, func() bool { return len(fabricnet.Connections()) == before+4 })
	require.NoError(t, ln.Close())
	assert.ElementsMatch(t, cfg.Providers, []string{infoOf(t, accept(t, ln)).Provider, infoOf(t, accept(t, ln)).Provider})
	_, err := ln.Accept()
	require.ErrorIs(t, err, net.ErrClosed)
}
