package dial

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/kernel"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// together lets no connect return before the other has, so that both IP versions are answered.
type together struct {
	kernel.PackageNet
	answered *sync.WaitGroup
}

func (s together) Dial(ctx context.Context, d *net.Dialer, remote netip.AddrPort) (kernel.Socket, error) {
	defer s.answered.Wait()
	defer s.answered.Done()
	return s.PackageNet.Dial(ctx, d, remote)
}

func TestServerAcceptsNothingFromTheIPVersionThatHasLost(t *testing.T) {
	listeners := map[netip.AddrPort]*net.TCPListener{}
	var remotes []netip.AddrPort
	for _, ip := range []net.IP{net.IPv6loopback, {127, 0, 0, 1}} {
		ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ip})
		require.NoError(t, err)
		defer ln.Close()
		remote := netutil.AddrPort(ln.Addr())
		listeners[remote], remotes = ln, append(remotes, remote)
	}
	linger := &unix.Linger{Onoff: 1, Linger: 7}
	options := transport.Options{Control: func(_ context.Context, _, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			assert.NoError(t, unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, linger))
		})
	}}

	sockets := together{answered: new(sync.WaitGroup)}
	sockets.answered.Add(len(remotes))
	p := kernel.New(sockets, system{})
	request := &Request{Options: options, Providers: []transport.Provider{p}, FallbackDelay: 1}
	c, err := newRoute(NewDialer(system{}, p, new(metrics.Registry)), request, netip.AddrPort{}, remotes, nil).dial(t.Context())
	require.NoError(t, err)
	defer c.Close()

	raw, err := c.PeekConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		got, err := unix.GetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER)
		assert.NoError(t, err)
		assert.Equal(t, linger, got, "the program's own setting")
	}))
	// On loopback the kernel has queued a connection by the time that its dial returns.
	for remote, ln := range listeners {
		require.NoError(t, ln.SetDeadline(time.Now().Add(100*time.Millisecond)))
		accepted, err := ln.Accept()
		if remote == netutil.AddrPort(c.Label().Remote) {
			require.NoError(t, err)
			require.NoError(t, accepted.Close())
		} else {
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		}
	}
}
