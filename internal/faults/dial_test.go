//go:build linux

package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
	"github.com/fabricnet/fabricnet/internal/wire"
)

func plainListener(t testing.TB) net.Listener {
	t.Helper()
	ln, err := net.Listen("tcp", testenv.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln
}

func TestRefusalsDoNotSpoilLaterDials(t *testing.T) {
	// No other program can take the port of a private network meanwhile.
	if !privateNetwork(t) {
		return
	}
	checkLeaks(t)
	addr := fixedAddr()
	for range count(100, 20) {
		require.ErrorIs(t, visit(addr, 0), syscall.ECONNREFUSED)
	}
	serve(t, listenAt(t, testenv.Config(), addr), echo)
	require.NoError(t, visit(addr, kib))
}

func TestDialCancelledAtAnyMomentWorksOrSaysSo(t *testing.T) {
	checkLeaks(t)
	addr := serve(t, testenv.Listen(t), echo)
	dialer := &fabricnet.Dialer{Config: testenv.Config()}

	// The moment hovers around a dial's length, whatever that is here.
	span := time.Millisecond
	var connected, cancelled int
	for range scaled(count(5000, 100), 60) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(rand.N(span), cancel)
		c, err := dialer.DialContext(ctx, "tcp", addr)
		cancel()
		if err != nil {
			require.ErrorIs(t, err, context.Canceled)
			cancelled++
			span += span / 4
			continue
		}
		require.NoError(t, errors.Join(exchange(c, 16), c.Close()))
		connected++
		span = max(span-span/5, time.Microsecond)
	}
	assert.NotZero(t, connected)
	assert.NotZero(t, cancelled)
}

func TestDialToPlainServerFailsAndSaysWhy(t *testing.T) {
	needTCPHandshake(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	checkLeaks(t)
	saying := func(b []byte) func(net.Conn) {
		return func(c net.Conn) {
			defer c.Close()
			_, _ = c.Write(b) // The dialer may hang up first.
			discard(c)
		}
	}
	for name, handle := range map[string]func(net.Conn){
		"terse":     saying([]byte("220 ready\r\n")),
		"talkative": saying(noise()[:64*kib]),
		"closing":   func(c net.Conn) { _ = c.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			addr := serve(t, plainListener(t), handle)
			dialed := background(func() error { return visit(addr, 1) })
			assert.ErrorContains(t, await(t, dialed, wire.HandshakeTimeout+stretch(2*time.Second)), "fabricnet listener")
		})
	}
}

// libfabric's tcp provider reports its own request, sent back, as a refusal.
func TestDialToPlainEchoServerFails(t *testing.T) {
	needTCPHandshake(t)
	t.Parallel()
	_, err := tryDial(testenv.Config(), serve(t, plainListener(t), echo))
	require.Error(t, err)
	assert.Regexp(t, "fabricnet listener|connection refused", err)
}

func TestAbsentProviderIsNeverReplaced(t *testing.T) {
	needFabric(t)
	t.Parallel()
	if devices, _ := filepath.Glob("/sys/class/infiniband/*"); len(devices) > 0 {
		t.Skip("verbs is present")
	}
	ln, absent := testenv.Listen(t), providers("verbs")

	_, dialErr := tryDial(absent, ln.Addr().String())
	_, listenErr := (&fabricnet.ListenConfig{Config: absent}).Listen(t.Context(), "tcp", testenv.Addr())
	for _, err := range []error{dialErr, listenErr} {
		require.ErrorContains(t, err, "no usable provider: verbs")
		assert.ErrorContains(t, err, "list the provider kernel")
	}
}
