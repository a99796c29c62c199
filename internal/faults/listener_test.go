//go:build linux

package faults

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// plainClient connects with an ordinary socket and sends the given bytes.
func plainClient(t *testing.T, addr string, says []byte) net.Conn {
	t.Helper()
	c, err := net.DialTimeout("tcp", addr, patience())
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(patience())))
	_, _ = c.Write(says) // The listener may hang up first.
	return c
}

func requireHangUp(t *testing.T, c net.Conn) {
	t.Helper()
	_, err := io.Copy(io.Discard, c)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the listener kept the client")
}

// recordHandshake returns what a dialer sends before it hears anything.
func recordHandshake(t *testing.T) []byte {
	t.Helper()
	ln := plainListener(t)
	dialed := background(func() error { return visit(ln.Addr().String(), 0) })
	c, err := ln.Accept()
	require.NoError(t, err)
	buf := make([]byte, 4*kib)
	n, err := c.Read(buf)
	require.NoError(t, errors.Join(err, c.Close()))
	require.Error(t, <-dialed)
	return buf[:n]
}

// stallHandshakes starts clients that stop at various points of a handshake.
func stallHandshakes(t *testing.T, addr string) []net.Conn {
	t.Helper()
	hello := recordHandshake(t)
	clients := make([]net.Conn, 10)
	for i := range clients {
		clients[i] = plainClient(t, addr, hello[:i*(len(hello)-1)/(len(clients)-1)])
	}
	return clients
}

// get makes one request on a new connection, and expects 200.
func get(addr string) error {
	dialer := &fabricnet.Dialer{Config: testenv.Config()}
	transport := &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}
	resp, err := (&http.Client{Transport: transport, Timeout: patience()}).Get("http://" + addr)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	return nil
}

func TestStrangersDoNotStopHTTPServer(t *testing.T) {
	needTCPHandshake(t)
	checkLeaks(t)
	ln := testenv.Listen(t)
	addr := ln.Addr().String()
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
	served := background(func() error { return server.Serve(ln) })

	hello := recordHandshake(t)
	for name, says := range map[string][]byte{
		"nothing":               nil,
		"HTTP":                  []byte("GET / HTTP/1.1\r\nHost: example.com\r\nAccept: */*\r\n\r\n"),
		"a few random bytes":    noise()[:5],
		"many random bytes":     noise()[:64*kib],
		"half a handshake":      hello[:len(hello)/2],
		"a handshake":           hello,
		"a handshake and noise": append(hello, noise()[:kib]...),
	} {
		for range 5 {
			require.NoError(t, plainClient(t, addr, says).Close())
		}
		require.NoError(t, get(addr), "after clients that said %s and left", name)
		stays := plainClient(t, addr, says)
		require.NoError(t, get(addr), "beside a client that said %s", name)
		require.NoError(t, stays.Close())
	}

	require.NoError(t, server.Close())
	assert.ErrorIs(t, <-served, http.ErrServerClosed)
}

func TestStalledHandshakesDelayNobodyAndExpire(t *testing.T) {
	needTCPHandshake(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	checkLeaks(t)
	addr := serve(t, testenv.Listen(t), echo)
	dial(t, addr) // On RDM this opens the session, which is slow whatever other clients do.
	stalled := stallHandshakes(t, addr)

	visited := background(func() error { return visit(addr, kib) })
	require.NoError(t, await(t, visited, stretch(2*time.Second)))
	for _, c := range stalled {
		requireHangUp(t, c)
	}
	require.NoError(t, visit(addr, kib))
}

func TestCloseEndsPendingHandshakes(t *testing.T) {
	needTCPHandshake(t)
	checkLeaks(t)
	ln := testenv.Listen(t)
	stalled := stallHandshakes(t, ln.Addr().String())
	// Once this is through, the listener has seen the clients before it.
	client, server := dial(t, ln.Addr().String()), accept(t, ln)

	require.NoError(t, ln.Close())
	for _, c := range stalled {
		require.NoError(t, c.SetDeadline(time.Now().Add(wire.HandshakeTimeout/2)))
		requireHangUp(t, c)
	}
	go echo(server)
	require.NoError(t, exchange(client, kib))
}

func TestCloseAmidDialsLeavesNoneHanging(t *testing.T) {
	needFabric(t) // A kernel can forget a handshake that the client thinks complete.
	checkLeaks(t)
	for range scaled(count(20, 3), 3) {
		ln := testenv.Listen(t)
		visits := make([]<-chan error, 8)
		for i := range visits {
			visits[i] = background(func() error { return visit(ln.Addr().String(), 1) })
		}
		reset := accept(t, ln)
		require.NoError(t, errors.Join(ln.Close(), reset.SetLinger(0), reset.Close()))
		for _, visited := range visits {
			require.Error(t, await(t, visited, wire.HandshakeTimeout+stretch(2*time.Second)))
		}
	}
}

func requireBacklogFull(t *testing.T, cfg fabricnet.Config, addr string) {
	t.Helper()
	err := dialWithin(stretch(time.Second), cfg, addr)
	requireTimeout(t, err)
	require.ErrorIs(t, err, fabricnet.ErrBacklogFull)
	require.ErrorContains(t, err, "ListenConfig.Backlog")
}

func TestFullBacklogMakesDialsWaitForAccept(t *testing.T) {
	needFabric(t)
	t.Parallel()
	const backlog = 4
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: testenv.Config(), Backlog: backlog})
	addr := ln.Addr().String()
	waiting := dialMany(t, addr, backlog)
	const crowd = 5 * backlog
	visited := background(func() error { return repeat(crowd, crowd, func(int) error { return visit(addr, kib) }) })
	requireBacklogFull(t, testenv.Config(), addr)

	serve(t, ln, echo)
	require.NoError(t, exchangeOnAll(waiting, kib))
	require.NoError(t, await(t, visited, patience()))
}

func TestListenerOutlastsDescriptorShortage(t *testing.T) {
	t.Parallel()
	p := startPeer(t, script{})
	old := dial(t, p.addr)
	require.NoError(t, exchange(old, kib))

	var plenty unix.Rlimit
	require.NoError(t, unix.Prlimit(int(p.process), unix.RLIMIT_NOFILE, nil, &plenty))
	scarce := unix.Rlimit{Cur: uint64(p.descriptors(t)), Max: plenty.Max}
	require.NoError(t, unix.Prlimit(int(p.process), unix.RLIMIT_NOFILE, &scarce, nil))

	// Each of these may be served, refused or kept waiting, by provider.
	const shortage = time.Second
	ctx, cancel := context.WithTimeout(t.Context(), shortage)
	defer cancel()
	cpu := p.cpu(t)
	_ = repeat(8, 8, func(int) error {
		c, err := (&fabricnet.Dialer{Config: testenv.Config()}).DialContext(ctx, "tcp", p.addr)
		if err == nil {
			t.Cleanup(func() { _ = c.Close() })
		}
		return nil
	})
	<-ctx.Done()
	assert.Less(t, p.cpu(t)-cpu, stretch(shortage/8), "the listener spins")
	require.NoError(t, exchange(old, kib))

	require.NoError(t, unix.Prlimit(int(p.process), unix.RLIMIT_NOFILE, &plenty, nil))
	require.NoError(t, visit(p.addr, kib))
}
