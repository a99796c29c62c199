//go:build linux

package faults

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

func requireChecked(t *testing.T, receiver *peer, conns int) {
	t.Helper()
	for i := range conns {
		require.Equal(t, "<nil>", receiver.readLine(t), "connection %d", i)
	}
}

func TestWriteCloseExitReachesAPausedReceiver(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ conns, size int }{{1, 0}, {1, 100}, {1, 200_000}, {scaled(count(100, 20), 2), 3000}} {
		t.Run(fmt.Sprintf("%d times %d bytes", c.conns, c.size), func(t *testing.T) {
			receiver := startPeer(t, script{Role: checking, Size: c.size})
			sender := startPeer(t, script{Role: leaving, Size: c.size, Addr: receiver.addr, Dials: c.conns, Cued: true})
			receiver.pause(t)
			sender.cue(t)
			assert.Zero(t, sender.wait(t))
			receiver.resume(t)
			requireChecked(t, receiver, c.conns)
		})
	}
}

// Each turn that the receiver's goroutines wait for takes about two seconds.
// It occupies two cores, so the test is not parallel.
func TestWriteCloseExitReachesAComputingReceiver(t *testing.T) {
	const size = 200_000
	receiver := startPeer(t, script{Role: checking, Size: size, Computing: count(400, 50), Cued: true}, withEnv("GOMAXPROCS=2"))
	sender := startPeer(t, script{Role: leaving, Size: size, Addr: receiver.addr, Dials: 1, Cued: true})
	receiver.cue(t)
	sender.cue(t)
	assert.Zero(t, sender.wait(t))
	requireChecked(t, receiver, 1)
}

// A wait for the paused clients would take a second, and the context would expire.
func TestShutdownDoesNotWaitForIdleClients(t *testing.T) {
	testenv.Once(t)
	clients := scaled(count(400, 40), 4)
	idle := make(chan struct{}, clients)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateIdle {
				idle <- struct{}{}
			}
		},
	}
	ln := testenv.Listen(t)
	served := background(func() error { return server.Serve(ln) })
	p := startPeer(t, script{Role: browsing, Addr: ln.Addr().String(), Dials: clients})
	for range clients {
		require.Equal(t, "hello", p.readLine(t))
		<-idle
	}
	time.Sleep(200 * time.Millisecond)
	p.pause(t)

	ctx, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond)
	defer cancel()
	require.NoError(t, server.Shutdown(ctx))
	require.NoError(t, ctx.Err(), "Shutdown outlasted its context")
	require.ErrorIs(t, <-served, http.ErrServerClosed)
	p.resume(t)
	requireChecked(t, p, clients)
}
