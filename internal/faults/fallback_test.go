//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These tests are about a mixed fleet, which must never be worse than TCP.

// mixedFleet lists the provider under test, and then kernel.
func mixedFleet(t *testing.T) fabricnet.Config {
	t.Helper()
	needOneRun(t)
	if testenv.Fabric(t).TCPPort || testenv.OnSoftIWARP() {
		t.Skipf("%s takes the TCP port itself", testenv.Provider())
	}
	return providers(testenv.Provider(), "kernel")
}

func requireFellBack(t *testing.T, c net.Conn, reason string) {
	t.Helper()
	info, _ := fabricnet.InfoOf(c)
	require.Equal(t, "kernel", info.Provider)
	require.Len(t, info.Skipped, 1)
	require.Equal(t, testenv.Provider(), info.Skipped[0].Provider)
	require.Regexp(t, reason, info.Skipped[0].Reason)
}

func requireOnFabric(t *testing.T, c *fabricnet.Conn) {
	t.Helper()
	require.Equal(t, testenv.Provider(), c.Info().Provider, "%+v", c.Info())
}

func TestServerOutOfRegisteredMemoryIsReachedOnKernel(t *testing.T) {
	cfg := mixedFleet(t)
	t.Parallel()
	p := startPeer(t, script{Config: cfg}, withEnv("FABRICNET_MEMORY=4KiB"))
	c := dialWith(t, cfg, p.addr)
	requireFellBack(t, c, "FABRICNET_MEMORY")
	require.NoError(t, exchange(c, kib))
}

func TestServerOutOfLockedMemoryIsReachedOnKernel(t *testing.T) {
	needVerbsBesideTCP(t)
	cfg := mixedFleet(t)
	t.Parallel()
	for _, limit := range []uint64{0, 64 * kib} {
		p := launchPeer(t, unprivileged)
		require.NoError(t, unix.Prlimit(int(p.process), unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}, nil))
		p.perform(t, script{Config: cfg})
		cfg.Exclusive = true
		var c *fabricnet.Conn
		for range 8 { // The limit has room for fewer endpoints.
			c = dialWith(t, cfg, p.addr)
			require.NoError(t, exchange(c, kib))
		}
		requireFellBack(t, c, "ulimit -l")
	}
}

func TestOnlyRefusalsThatConcernOneProviderFallThrough(t *testing.T) {
	cfg := mixedFleet(t)
	t.Parallel()
	addr := serve(t, testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg, MaxConns: 1}), echo)
	requireOnFabric(t, dialWith(t, cfg, addr))
	c := dialWith(t, cfg, addr)
	requireFellBack(t, c, "MaxConns")
	require.NoError(t, exchange(c, kib))

	addr = testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg, Backlog: 1}).Addr().String()
	requireOnFabric(t, dialWith(t, cfg, addr))
	requireBacklogFull(t, cfg, addr)
}

// refuseInAnotherVersion answers the next hello at addr as a listener of another wire version does.
func refuseInAnotherVersion(t *testing.T, addr netip.AddrPort) <-chan error {
	t.Helper()
	refusal := wire.Greeting{Kind: wire.RefusedVersion, Version: wire.Version + 1}.Bytes()
	if onShm() {
		ln, err := net.Listen("unix", fmt.Sprintf("@fabricnet/%v/%d", addr.Addr(), addr.Port()))
		require.NoError(t, err)
		t.Cleanup(func() { _ = ln.Close() })
		return background(func() error {
			c, err := ln.Accept()
			if err != nil {
				return err
			}
			_, readErr := io.ReadFull(c, make([]byte, wire.GreetingLen))
			_, writeErr := c.Write(refusal)
			return errors.Join(readErr, writeErr, c.Close())
		})
	}
	p := testenv.Fabric(t)
	pep, err := p.Library().Listen(p.Spec, addr, 1, patience())
	require.NoError(t, err)
	return background(func() error {
		defer pep.Close()
		request, _, err := pep.Next()
		if err != nil {
			return err
		}
		defer request.Free()
		pep.Reject(request, refusal)
		return nil
	})
}

func TestListenerOfAnotherWireVersionIsReachedOnKernel(t *testing.T) {
	cfg := mixedFleet(t)
	t.Parallel()
	addr := serve(t, testenv.ListenWith(t, fabricnet.ListenConfig{Config: providers("kernel")}), echo)
	refused := refuseInAnotherVersion(t, netip.MustParseAddrPort(addr))
	c, err := (&fabricnet.Dialer{Config: cfg, FallbackDelay: -1}).Dial("tcp", addr)
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, await(t, refused, patience()))
	requireFellBack(t, c, fmt.Sprintf("the listener speaks wire version %d and this end speaks %d", wire.Version+1, wire.Version))
	require.NoError(t, exchange(c, kib))
}

// A paused server's kernel takes TCP connections, and its fabric is silent.
func TestShortTimeoutGetsPastASilentProviderAndLearns(t *testing.T) {
	cfg := mixedFleet(t)
	t.Parallel()
	if !isolate(t) { // This process would remember the silence in later tests.
		return
	}
	p := startPeer(t, script{Config: cfg})
	requireOnFabric(t, dialWith(t, cfg, p.addr))
	p.pause(t)

	_, err := (&fabricnet.Dialer{Config: cfg, Timeout: 200 * time.Millisecond, FallbackDelay: -1}).Dial("tcp", p.addr)
	requireTimeout(t, err)

	dialer := &fabricnet.Dialer{Config: cfg, Timeout: time.Second}
	var conns []*fabricnet.Conn
	for _, reason := range []string{"^no answer within", "^passed over"} {
		c, err := dialer.Dial("tcp", p.addr)
		require.NoError(t, err)
		defer c.Close()
		requireFellBack(t, c, reason)
		conns = append(conns, c.(*fabricnet.Conn))
	}
	p.resume(t)
	require.NoError(t, exchangeOnAll(conns, kib))
}

func TestDeadHostsSendNoHealthyDialToKernel(t *testing.T) {
	needVerbsBesideTCP(t)
	cfg := mixedFleet(t)
	if !isolate(t) {
		return
	}
	live := startPeer(t, script{Config: cfg}).addr
	cfg.Exclusive = true
	requireOnFabric(t, dialWith(t, cfg, live))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var dials []<-chan error
	host := netip.MustParseAddr(os.Getenv("RDMA_PEER_ADDR"))
	for range 12 { // Nothing in the guest has the addresses that follow.
		host = host.Next()
		dead := fmt.Sprintf("%v:7000", host)
		for range 3 {
			dials = append(dials, background(func() error {
				_, err := (&fabricnet.Dialer{Config: cfg}).DialContext(ctx, "tcp", dead)
				return err
			}))
		}
	}
	staysBlocked(t, 300*time.Millisecond, dials...)
	for range 3 {
		requireOnFabric(t, dialWith(t, cfg, live))
	}
	cancel()
	for _, done := range dials {
		require.Error(t, await(t, done, patience()))
	}
}

func TestDialFromAnotherNamespaceStaysThereOnEveryProvider(t *testing.T) {
	cfg := mixedFleet(t)
	if !privateNetwork(t) {
		return
	}
	s := script{Config: cfg, Role: introducing, Addr: fixedAddr()}
	outer, inner := startPeer(t, s), launchPeer(t, ownNetwork)
	inner.ip(t, "link set lo up")
	if testenv.OnVerbs() {
		inner.ip(t, "address add "+testenv.Host()+" dev lo")
	}
	s.Plain = true // So the fabric could only reach the outer one.
	inner.perform(t, s)

	for _, cfg := range []fabricnet.Config{cfg, providers("kernel", testenv.Provider())} {
		require.Equal(t, outer.process, introduced(t, dialWith(t, cfg, s.Addr)).Process)
		inNetworkOf(t, inner, func() {
			require.Equal(t, inner.process, introduced(t, dialWith(t, cfg, s.Addr)).Process)
		})
	}
}
