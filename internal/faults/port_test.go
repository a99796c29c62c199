//go:build linux

package faults

import (
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about the TCP port, which control sockets share with plain clients.

// dialAfresh connects on the provider under test with an endpoint of its own,
// so that it needs new control sockets.
func dialAfresh(addr string) (net.Conn, error) { return tryDial(exclusive(true), addr) }

func dialPlain(addr string) (net.Conn, error) {
	c, err := net.DialTimeout("tcp", addr, patience())
	if err != nil {
		return nil, err
	}
	return c, c.SetDeadline(time.Now().Add(patience()))
}

func TestPlainClientsAreServedUntouchedAmidFabricDials(t *testing.T) {
	needBypass(t)
	t.Parallel()
	for name, greeting := range map[string]int{"client speaks first": 0, "server speaks first": 100} {
		t.Run(name, func(t *testing.T) {
			ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: fabricThenKernel()})
			var accepted atomic.Int64
			addr := serve(t, ln, func(c net.Conn) {
				accepted.Add(1)
				_ = new(flow).write(c, greeting) // The client judges it.
				echo(c)
			})
			n := count(200, 24)
			require.NoError(t, repeat(n, 4, func(i int) error {
				connect := []func(string) (net.Conn, error){dialPlain, dialAfresh}[i%2]
				c, err := connect(addr)
				if err != nil {
					return fmt.Errorf("client %d: %w", i, err)
				}
				defer c.Close()
				// Some say less than a control socket would, and some more.
				if err := errors.Join(new(flow).read(c, greeting), exchange(c, 1<<(i/2%12))); err != nil {
					return fmt.Errorf("client %d: %w", i, err)
				}
				return nil
			}))
			assert.EqualValues(t, n, accepted.Load(), "connections that Accept returned")
		})
	}
}

func TestFabricDialsPassPlainClientsThatWaitForAccept(t *testing.T) {
	needBypass(t)
	t.Parallel()
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: fabricThenKernel()})
	const size = 100
	type client struct {
		net.Conn
		seed int
	}
	// A fabric's ports are not the kernel's, so an address alone may name two clients.
	waiting := make(map[[2]string]client)
	for i := range count(200, 20) {
		connect, provider := dialPlain, "kernel"
		if i%10 == 9 {
			connect, provider = dialAfresh, testenv.Provider()
		}
		c, err := connect(ln.Addr().String())
		require.NoError(t, err, "client %d", i)
		t.Cleanup(func() { _ = c.Close() })
		require.NoError(t, (&flow{seed: i}).write(c, size))
		waiting[[2]string{provider, c.LocalAddr().String()}] = client{c, i}
	}

	require.NoError(t, ln.SetDeadline(time.Now().Add(patience())))
	for len(waiting) > 0 {
		server, err := ln.Accept()
		require.NoError(t, err)
		require.NoError(t, server.SetDeadline(time.Now().Add(patience())))
		info, _ := fabricnet.InfoOf(server)
		key := [2]string{info.Provider, server.RemoteAddr().String()}
		c, ok := waiting[key]
		require.True(t, ok, "Accept returned %v, which no client dialed", key)
		delete(waiting, key)
		require.NoError(t, errors.Join((&flow{seed: c.seed}).read(server, size), new(flow).write(server, size), server.Close()))
		require.NoError(t, new(flow).finish(c, size))
	}
	requireNoAccept(t, ln)
}

func TestListenerOnAFabricAloneResetsPlainClients(t *testing.T) {
	needFabric(t)
	needBypass(t)
	t.Parallel()
	ln := testenv.Listen(t)
	addr := ln.Addr().String()
	for _, says := range []int{0, 100} {
		var in flow
		c, err := dialPlain(addr) // The reset may come in any of the three calls.
		if err == nil {
			defer c.Close()
			if err = new(flow).write(c, says); err == nil {
				err = in.drain(c)
			}
		}
		require.ErrorIs(t, err, syscall.ECONNRESET)
		require.Zero(t, in.done)
	}
	requireNoAccept(t, ln)

	client, server := dial(t, addr), accept(t, ln)
	go echo(server)
	require.NoError(t, exchange(client, kib))
	requireNoAccept(t, ln)
}
