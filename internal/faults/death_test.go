//go:build linux

package faults

import (
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// endOfKilledPeer returns what follows the last byte. Only some providers know that none is missing.
func endOfKilledPeer() error {
	if onShm() || onKernel() {
		return io.EOF
	}
	return syscall.ECONNRESET
}

func TestKilledPeerIsNoticedWithinASecond(t *testing.T) {
	check := func(t *testing.T, p *peer, idle, full *fabricnet.Conn) {
		fill(t, full, new(flow))
		read := background(func() error { return new(flow).drain(idle) })
		write := background(func() error { return new(flow).write(full, overflow) })
		staysBlocked(t, 50*time.Millisecond, read, write)

		p.kill(t)
		require.ErrorIs(t, await(t, read, time.Second), endOfKilledPeer())
		require.ErrorIs(t, await(t, write, time.Second), syscall.ECONNRESET)
	}
	t.Run("listener", func(t *testing.T) {
		p := startPeer(t, script{Role: ignoring})
		check(t, p, dial(t, p.addr), dial(t, p.addr))
	})
	t.Run("dialer", func(t *testing.T) {
		ln := testenv.Listen(t)
		p := startPeer(t, script{Role: ignoring, Addr: ln.Addr().String(), Dials: 2})
		check(t, p, accept(t, ln), accept(t, ln))
	})
}

func TestServerOutlivesKilledCrowd(t *testing.T) {
	checkLeaks(t)
	crowd := scaled(count(200, 20), 10)
	busy := make(chan error, crowd)
	ln := testenv.Listen(t)
	p := startPeer(t, script{Role: flooding, Addr: ln.Addr().String(), Dials: crowd})
	for range crowd {
		go func(c net.Conn) {
			busy <- new(flow).read(c, 32*kib)
			echo(c)
		}(accept(t, ln))
	}
	require.NoError(t, ln.SetDeadline(time.Time{}))
	addr := serve(t, ln, echo)
	bystander := dial(t, addr)
	for range crowd {
		require.NoError(t, await(t, busy, patience()))
	}

	p.kill(t)
	assert.NoError(t, exchange(bystander, mib))
	assert.NoError(t, visit(addr, mib))
}

func TestKeepAliveSparesPausedPeer(t *testing.T) {
	t.Parallel()
	p := startPeer(t, script{Config: keepAlive(probeInterval)})
	idle := dialWith(t, keepAlive(probeInterval), p.addr)
	busy := dialWith(t, keepAlive(probeInterval), p.addr)
	require.NoError(t, exchangeOnAll([]*fabricnet.Conn{idle, busy}, 1))

	p.pause(t)
	echoed := background(func() error { return exchange(busy, count(8*mib, mib)) })
	staysBlocked(t, 3*silenceLimit, echoed)
	p.resume(t)

	assert.NoError(t, <-echoed)
	assert.NoError(t, exchange(idle, kib))
}
