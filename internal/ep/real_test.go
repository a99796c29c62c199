//go:build linux && cgo && !nofabric

package ep_test

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// A liar is a stream that sends the frames it is given, whatever its credit.
type liar struct {
	frames [][]byte
	ended  chan error
}

func (l *liar) Pending() int {
	if len(l.frames) == 0 {
		return 0
	}
	return len(l.frames[0])
}

func (l *liar) Fill(p []byte) (int, bool) {
	n := copy(p, l.frames[0])
	l.frames = l.frames[1:]
	return n, false
}

func (*liar) Deliver([]byte, *ring.Buf) (bool, error) { return false, nil }
func (*liar) Acked()                                  {}
func (*liar) Tick(ep.Time)                            {}
func (l *liar) Ended(err error)                       { l.ended <- err }

func requireEcho(t *testing.T, from, to net.Conn) {
	t.Helper()
	_, err := from.Write(text[:100])
	require.NoError(t, err)
	got := make([]byte, 100)
	_, err = io.ReadFull(to, got)
	require.NoError(t, err)
	require.Equal(t, text[:100], got)
}

func TestLyingPeerLosesOnlyItsConnection(t *testing.T) {
	var overrun [][]byte
	for range window/40 + 1 {
		overrun = append(overrun, frameBody(0, window, text[:40]))
	}
	for says, frames := range map[string][][]byte{
		"with credit for":         overrun,
		"data after FIN":          {frameBody(fin, window, nil), frameBody(0, window, text[:1])},
		"a frame after closing":   {frameBody(fin|closed, window, nil), frameBody(0, window, nil)},
		"took back credit":        {frameBody(0, window-1, nil)},
		"shorter than its header": {{1}},
	} {
		t.Run(says, func(t *testing.T) {
			ln := testenv.Listen(t)
			good, server := testenv.Dial(t, ln.Addr().String()), testenv.Accept(t, ln)
			before := fabricnet.ReadMetrics().Resets["protocol"]

			p, _ := ep.Lookup(testenv.Provider())
			bad := &liar{ended: make(chan error, 1)}
			link, err := p.Dial(t.Context(), netip.AddrPort{}, netip.MustParseAddrPort(ln.Addr().String()), func(*ep.Link) ep.Stream { return bad })
			require.NoError(t, err)
			victim := testenv.Accept(t, ln)
			link.Lock()
			bad.frames = frames
			link.Flush()
			link.Unlock()

			require.ErrorIs(t, <-bad.ended, syscall.ECONNRESET)
			_, err = victim.Write([]byte{1})
			require.ErrorIs(t, err, syscall.ECONNRESET)
			require.ErrorContains(t, err, says)
			require.Equal(t, before+1, fabricnet.ReadMetrics().Resets["protocol"])
			requireEcho(t, good, server)
		})
	}
}

func TestListenerRefusesAnotherWireVersionAndKeepsServing(t *testing.T) {
	ln := testenv.Listen(t)
	p, _ := ep.Lookup(testenv.Provider())
	addr := netip.MustParseAddrPort(ln.Addr().String())

	err := p.DialSaying(t.Context(), addr, []byte("FNET\x00\x02\x03\x06\x00\x00\x00\x00whatever"))
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.ErrorContains(t, err, "wire versions 1 to 1")
	require.ErrorContains(t, p.DialSaying(t.Context(), addr, []byte("some other libfabric program")), "not fabricnet's")

	client := testenv.Dial(t, ln.Addr().String())
	server := testenv.Accept(t, ln)
	require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String(), "a failed handshake came out of Accept")
	requireEcho(t, client, server)
}

// efa and cxi may have no wait descriptor. This takes it from a provider that runs here.
func TestRDMWithoutAWaitDescriptorLosesNoWakeUpAndIdles(t *testing.T) {
	cfg := fabricnet.Config{Providers: []string{ep.NoWaitProvider}, Spin: -1, KeepAlive: -1}
	ln, err := (&fabricnet.ListenConfig{Config: cfg}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	client, err := (&fabricnet.Dialer{Config: cfg}).Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	server, err := ln.Accept()
	require.NoError(t, err)
	defer server.Close()

	for i := range 300 {
		requireEcho(t, client, server)
		time.Sleep(time.Duration(i%7) * 300 * time.Microsecond)
		requireEcho(t, server, client)
	}
	wrote := start(func() error { _, err := client.Write(text); return err })
	got := make([]byte, len(text))
	_, err = io.ReadFull(server, got)
	require.NoError(t, err)
	require.NoError(t, <-wrote)
	require.True(t, string(got) == string(text), "wrong bytes")

	require.Eventually(t, func() bool {
		before := fabricnet.ReadMetrics().Wakeups
		time.Sleep(300 * time.Millisecond)
		return fabricnet.ReadMetrics().Wakeups == before
	}, 20*time.Second, time.Millisecond, "it never stopped polling")
}

func TestDialSucceedsIfItsConnectionWasAccepted(t *testing.T) {
	keep, _ := testenv.Pair(t) // Spares each round the opening of a shard or a session.
	defer keep.Close()
	for range 200 {
		ln := testenv.Listen(t)
		accepted := make(chan net.Conn, 1)
		go func() {
			c, _ := ln.Accept()
			_ = ln.Close()
			accepted <- c
		}()
		client := testenv.Dial(t, ln.Addr().String())
		server := <-accepted
		requireEcho(t, client, server)
		require.NoError(t, errors.Join(client.Close(), server.Close()))
	}
}

// One message takes this path longer than Close waits without progress.
func TestCloseWaitsWhileASlowPathDelivers(t *testing.T) {
	if testenv.Provider() != "tcp" {
		t.Skip("applies to tcp only, which a TCP proxy can slow down")
	}
	ln := testenv.Listen(t)
	proxy, err := (&net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 16<<10) })
	}}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer proxy.Close()
	var slow atomic.Bool
	go func() {
		near, err := proxy.Accept()
		if err != nil {
			return
		}
		defer near.Close()
		far, err := net.Dial("tcp", ln.Addr().String())
		if err != nil {
			return
		}
		defer far.Close()
		go io.Copy(near, far) //nolint:errcheck // It ends with the connections.
		for buf := make([]byte, 8<<10); err == nil; {
			var n int
			if n, err = near.Read(buf); err == nil {
				_, err = far.Write(buf[:n])
			}
			if slow.Load() {
				time.Sleep(50 * time.Millisecond)
			}
		}
	}()

	const size = 300 << 10
	client, server := testenv.Dial(t, proxy.Addr().String()), testenv.Accept(t, ln)
	wrote := start(func() error { _, err := client.Write(text); return err }) // It grows the rings.
	_, err = io.ReadFull(server, make([]byte, len(text)))
	require.NoError(t, errors.Join(err, <-wrote))
	slow.Store(true)
	_, err = client.Write(text[:size])
	require.NoError(t, errors.Join(err, client.Close()))
	require.Equal(t, size, server.Stats().Unread, "Close returned before the peer had everything")
}
