//go:build linux

package faults

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about what one connection can do to another on its endpoint.

// besideNeighbour has upset do something to a connection while another on the
// same endpoint is busy. That one, and a new one, must work afterwards. Then it
// calls what upset returned.
func besideNeighbour(t *testing.T, upset func(client, server *fabricnet.Conn) (finally func())) {
	t.Helper()
	lc := fabricnet.ListenConfig{Config: testenv.Config()}
	if !testenv.Exclusive() {
		lc.MaxEndpoints = 1
	}
	ln := testenv.ListenWith(t, lc)
	addr := ln.Addr().String()
	// The one that is upset is the one that the endpoint was made for.
	client, server := dial(t, addr), accept(t, ln)
	neighbour := dial(t, addr)
	go echo(accept(t, ln))

	size := count(2*mib, 512*kib) // It is more than a window.
	busy := background(func() error { return exchange(neighbour, size) })
	finally := upset(client, server)
	require.NoError(t, <-busy)
	require.NoError(t, exchange(neighbour, size))
	newcomer := dial(t, addr)
	go echo(accept(t, ln))
	require.NoError(t, exchange(newcomer, 64*kib))
	finally()
}

func TestStalledReadersSpareTheirNeighbours(t *testing.T) {
	t.Parallel()
	besideNeighbour(t, func(client, server *fabricnet.Conn) func() {
		up, down := flow{seed: 1}, flow{seed: 2}
		fill(t, client, &up)
		fill(t, server, &down)
		return func() {
			require.NoError(t, (&flow{seed: up.seed}).read(server, up.done))
			require.NoError(t, (&flow{seed: down.seed}).read(client, down.done))
		}
	})
}

func TestResetSparesNeighbours(t *testing.T) {
	testenv.Once(t)
	t.Parallel()
	for _, byServer := range []bool{false, true} {
		besideNeighbour(t, func(resetter, other *fabricnet.Conn) func() {
			if byServer {
				resetter, other = other, resetter
			}
			require.NoError(t, new(flow).write(resetter, promisedWindow))
			require.NoError(t, new(flow).write(other, promisedWindow))
			require.NoError(t, errors.Join(resetter.SetLinger(0), resetter.Close()))
			return func() { require.ErrorIs(t, new(flow).drain(other), syscall.ECONNRESET) }
		})
	}
}

func TestHalfCloseSparesNeighbours(t *testing.T) {
	testenv.Once(t)
	t.Parallel()
	besideNeighbour(t, func(client, server *fabricnet.Conn) func() {
		require.NoError(t, errors.Join(new(flow).write(client, kib), client.CloseWrite()))
		require.NoError(t, new(flow).finish(server, kib))
		return func() {
			require.NoError(t, errors.Join(new(flow).write(server, promisedWindow), server.Close()))
			require.NoError(t, new(flow).finish(client, promisedWindow))
		}
	})
}

func TestDeadlineSparesNeighbours(t *testing.T) {
	testenv.Once(t)
	t.Parallel()
	besideNeighbour(t, func(client, server *fabricnet.Conn) func() {
		for _, c := range []*fabricnet.Conn{client, server} {
			require.NoError(t, c.SetDeadline(time.Now().Add(5*time.Millisecond)))
			requireTimeout(t, new(flow).drain(c))
		}
		return func() {
			requireTimeout(t, new(flow).write(client, 1))
			require.NoError(t, server.SetDeadline(time.Time{}))
			go echo(server)
			require.NoError(t, exchange(client, kib))
		}
	})
}

func TestKeepAliveTimeoutSparesNeighbourWithoutKeepAlive(t *testing.T) {
	testenv.Once(t)
	needFabric(t)
	if !privateNetwork(t) {
		return
	}
	far := startFarPeer(t, script{Config: keepAlive(-1)})
	probing, quiet := dialWith(t, keepAlive(probeInterval), far.addr), dialWith(t, keepAlive(-1), far.addr)
	var out, in flow
	echoed := background(func() error { return in.read(quiet, kib) })

	far.cut()
	timedOut := background(func() error { return new(flow).drain(probing) })
	require.ErrorIs(t, await(t, timedOut, silenceLimit+stretch(3*time.Second)), syscall.ETIMEDOUT)
	staysBlocked(t, probeInterval, echoed)
	far.mend()

	require.NoError(t, out.write(quiet, kib))
	require.NoError(t, <-echoed)
	require.NoError(t, visit(far.addr, kib))
}
