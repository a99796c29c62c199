//go:build linux

package faults

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// A disposition is the start of the kernel's struct sigaction.
type disposition struct{ Handler, Flags uintptr }

func dispositions(t *testing.T) map[syscall.Signal]disposition {
	t.Helper()
	const maskSize, restorerFlag = 8, 0x04000000
	all := make(map[syscall.Signal]disposition)
	for sig := syscall.Signal(1); sig <= 64; sig++ {
		var action [4]disposition
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
		require.Zero(t, errno)
		action[0].Flags &^= restorerFlag // The C library adds it to whatever it sets.
		all[sig] = action[0]
	}
	return all
}

func TestSignalHandlersStayGos(t *testing.T) {
	t.Parallel()
	if !isolate(t) {
		return
	}
	before := dispositions(t)
	addr := serve(t, testenv.Listen(t), echo)
	c := dial(t, addr)
	require.NoError(t, exchange(c, kib))
	require.Equal(t, before, dispositions(t))

	var nowhere *int
	require.Panics(t, func() { *nowhere = 1 })
	assert.NoError(t, exchange(c, kib))
	assert.NoError(t, visit(addr, kib))
}

func TestUnhandledSignalEndsProcessAsUsual(t *testing.T) {
	t.Parallel()
	p := startPeer(t, script{})
	require.NoError(t, exchange(dial(t, p.addr), kib))
	p.signal(t, syscall.SIGTERM)
	assert.Equal(t, syscall.SIGTERM, p.wait(t).Signal())
}

func TestHandledSignalAllowsGracefulShutdown(t *testing.T) {
	t.Parallel()
	if !isolate(t) {
		return
	}
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		ctx, stop := signal.NotifyContext(t.Context(), sig)
		defer stop()
		draining := make(chan struct{})
		server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			assert.NoError(t, syscall.Kill(os.Getpid(), sig))
			<-draining
		})}
		server.RegisterOnShutdown(func() { close(draining) })
		ln := testenv.Listen(t)
		served := background(func() error { return server.Serve(ln) })
		answered := background(func() error { return get(ln.Addr().String()) })

		<-ctx.Done()
		require.NoError(t, server.Shutdown(t.Context()))
		require.NoError(t, <-answered)
		require.ErrorIs(t, <-served, http.ErrServerClosed)
	}
}

func TestChildrenInheritNoDescriptor(t *testing.T) {
	t.Parallel()
	if !isolate(t) {
		return
	}
	list := func() string { return run(t, "ls -l /proc/self/fd") }
	usual := strings.Count(list(), "\n")

	// Connections come and go meanwhile, so children start in mid-handshake too.
	addr := serve(t, testenv.Listen(t), echo)
	c := dial(t, addr)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	traffic := background(func() (err error) {
		for err == nil && ctx.Err() == nil {
			err = errors.Join(exchange(c, 32*kib), visit(addr, 1))
		}
		return err
	})
	for range count(200, 15) {
		got := list()
		require.Equal(t, usual, strings.Count(got, "\n"), got)
	}
	stop()
	require.NoError(t, <-traffic)
}

func TestChildKeepsNoPortOrConnectionAlive(t *testing.T) {
	ln := testenv.Listen(t)
	client, server := dial(t, ln.Addr().String()), accept(t, ln)
	bystander := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, bystander.Start())
	t.Cleanup(func() { _ = bystander.Wait() })

	require.NoError(t, errors.Join(server.SetLinger(0), server.Close(), ln.Close()))
	require.ErrorIs(t, new(flow).drain(client), syscall.ECONNRESET)
	again := serve(t, listenAt(t, testenv.Config(), ln.Addr().String()), echo)
	require.NoError(t, visit(again, kib))
}

func TestDroppedConnIsReclaimed(t *testing.T) {
	testenv.Once(t)
	checkLeaks(t)
	ln := testenv.Listen(t)
	dropped, err := tryDial(keepAlive(probeInterval), ln.Addr().String())
	require.NoError(t, err)
	require.NoError(t, new(flow).write(dropped, kib))

	server := accept(t, ln)
	finished := background(func() error { return new(flow).finish(server, kib) })
	eventually(t, patience(), func() error {
		runtime.GC()
		select {
		case err := <-finished:
			require.NoError(t, err)
			return nil
		default:
			return errors.New("the connection is still open")
		}
	})
}

func TestDroppedListenerIsReclaimed(t *testing.T) {
	testenv.Once(t)
	checkLeaks(t)
	listen := (&fabricnet.ListenConfig{Config: testenv.Config()}).Listen
	dropped, err := listen(t.Context(), "tcp", testenv.Addr())
	require.NoError(t, err)
	addr := dropped.Addr().String()

	eventually(t, patience(), func() error {
		runtime.GC()
		ln, err := listen(t.Context(), "tcp", addr)
		if err != nil {
			return err
		}
		return ln.Close()
	})
}
