//go:build linux

package faults

import (
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// keepAlive selects the provider under test, with the given probe interval.
func keepAlive(interval time.Duration) fabricnet.Config {
	cfg := testenv.Config()
	cfg.KeepAlive = interval
	return cfg
}

// exclusive selects the provider under test, and may ask for endpoints that are not shared.
func exclusive(on bool) fabricnet.Config {
	cfg := testenv.Config()
	cfg.Exclusive = on
	return cfg
}

func providers(names ...string) fabricnet.Config { return fabricnet.Config{Providers: names} }

// tryDial returns a connection whose deadline turns a hang into an error.
func tryDial(cfg fabricnet.Config, addr string) (*fabricnet.Conn, error) {
	return tryDialFrom(nil, cfg, addr)
}

func tryDialFrom(local net.Addr, cfg fabricnet.Config, addr string) (*fabricnet.Conn, error) {
	dialer := fabricnet.Dialer{Config: cfg, LocalAddr: local, Timeout: patience()}
	if testenv.OnVerbs() { // A listener in the emulated guest can take longer than the default to answer.
		dialer.FallbackDelay = 5 * time.Second
	}
	c, err := dialer.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	return c.(*fabricnet.Conn), c.SetDeadline(time.Now().Add(patience()))
}

// dialWith is tryDial for a connection that must work until the test ends.
func dialWith(t testing.TB, cfg fabricnet.Config, addr string) *fabricnet.Conn {
	t.Helper()
	return dialFrom(t, nil, cfg, addr)
}

// dialFrom is dialWith from a given address.
func dialFrom(t testing.TB, local net.Addr, cfg fabricnet.Config, addr string) *fabricnet.Conn {
	t.Helper()
	c, err := tryDialFrom(local, cfg, addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func dial(t testing.TB, addr string) *fabricnet.Conn {
	t.Helper()
	return dialWith(t, testenv.Config(), addr)
}

func dialMany(t testing.TB, addr string, n int) []*fabricnet.Conn {
	t.Helper()
	conns := make([]*fabricnet.Conn, n)
	require.NoError(t, repeat(n, 8, func(i int) (err error) {
		if conns[i], err = tryDial(testenv.Config(), addr); err == nil {
			t.Cleanup(func() { _ = conns[i].Close() })
		}
		return err
	}))
	return conns
}

// dialUntilError returns the connections that it made before one failed.
func dialUntilError(t testing.TB, addr string, most int) ([]*fabricnet.Conn, error) {
	t.Helper()
	var conns []*fabricnet.Conn
	for range most {
		c, err := tryDial(testenv.Config(), addr)
		if err != nil {
			return conns, err
		}
		t.Cleanup(func() { _ = c.Close() })
		conns = append(conns, c)
	}
	t.Fatalf("all %d dials succeeded", most)
	return nil, nil
}

// accept is the listener's counterpart of dial.
func accept(t testing.TB, ln *fabricnet.Listener) *fabricnet.Conn {
	t.Helper()
	require.NoError(t, ln.SetDeadline(time.Now().Add(patience())))
	c := testenv.Accept(t, ln)
	require.NoError(t, c.SetDeadline(time.Now().Add(patience())))
	return c
}

func pair(t testing.TB, cfg fabricnet.Config) (client, server *fabricnet.Conn) {
	t.Helper()
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg})
	return dialWith(t, cfg, ln.Addr().String()), accept(t, ln)
}

func listenAt(t testing.TB, cfg fabricnet.Config, addr string) *fabricnet.Listener {
	t.Helper()
	ln, err := (&fabricnet.ListenConfig{Config: cfg}).Listen(t.Context(), "tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln.(*fabricnet.Listener)
}

// acceptLoop hands each connection to handle, until Accept fails.
func acceptLoop(ln net.Listener, handle func(net.Conn)) error {
	for {
		c, err := ln.Accept()
		if err != nil {
			return err
		}
		go handle(c)
	}
}

// serve runs acceptLoop, and returns the address to dial. Any error from
// Accept but the listener's closing fails the test.
func serve(t testing.TB, ln net.Listener, handle func(net.Conn)) string {
	stopped := background(func() error { return acceptLoop(ln, handle) })
	t.Cleanup(func() {
		_ = ln.Close()
		assert.ErrorIs(t, await(t, stopped, patience()), net.ErrClosed)
	})
	return ln.Addr().String()
}

// exchange checks that n bytes come back from an echo server.
func exchange(c net.Conn, n int) error {
	if err := c.SetDeadline(time.Now().Add(patience())); err != nil {
		return err
	}
	out := flow{seed: rand.Int()}
	in := out
	written := background(func() error { return out.write(c, n) })
	return errors.Join(in.read(c, n), <-written)
}

// visit is a connection's whole life: it dials an echo server, sends n bytes,
// half-closes, and expects them back before EOF.
func visit(addr string, n int) error {
	c, err := tryDial(testenv.Config(), addr)
	if err != nil {
		return err
	}
	out := flow{seed: rand.Int()}
	in := out
	written := background(func() error { return errors.Join(out.write(c, n), c.CloseWrite()) })
	return errors.Join(in.finish(c, n), <-written, c.Close())
}

// repeat calls f(0) to f(n-1) from several goroutines, until one fails.
func repeat(n, workers int, f func(i int) error) error {
	var next atomic.Int64
	var wg sync.WaitGroup
	errs := make([]error, workers)
	for w := range workers {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if errs[w] = f(i); errs[w] != nil {
					next.Store(int64(n))
				}
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func exchangeOnAll(conns []*fabricnet.Conn, n int) error {
	return repeat(len(conns), 8, func(i int) error { return exchange(conns[i], n) })
}

// fill writes the flow until a peer that does not read takes no more.
func fill(t testing.TB, c net.Conn, out *flow) {
	t.Helper()
	for before := -1; out.done > before; {
		before = out.done
		require.NoError(t, c.SetWriteDeadline(time.Now().Add(stretch(100*time.Millisecond))))
		requireTimeout(t, out.write(c, overflow))
	}
	require.NoError(t, c.SetWriteDeadline(time.Now().Add(patience())))
}

func requireTimeout(t testing.TB, err error) {
	t.Helper()
	var netErr net.Error
	require.ErrorAs(t, err, &netErr)
	require.True(t, netErr.Timeout(), "not a timeout: %v", err)
}
