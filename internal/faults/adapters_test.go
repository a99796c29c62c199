//go:build linux

package faults

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests give the guest's software devices what a host with real ones has.

// From release 2.2, a query that waits for a host holds a lock that every dial and accept needs.
func TestHostsThatDoNotAnswerARPDelayNoOtherDial(t *testing.T) {
	needVerbsBesideTCP(t)
	live := serve(t, testenv.Listen(t), echo)
	cfg := exclusive(true)
	require.NoError(t, dialWith(t, cfg, live).Close())

	var dialers sync.WaitGroup
	defer dialers.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	dead := netip.MustParseAddr(os.Getenv("RDMA_PEER_ADDR"))
	for range 3 {
		dead = dead.Next() // It is on the guest's own link.
		addr := netip.AddrPortFrom(dead, 7000).String()
		dialers.Go(func() {
			for i := 0; i < 10 && ctx.Err() == nil; i++ {
				if _, err := (&fabricnet.Dialer{Config: cfg}).DialContext(ctx, "tcp", addr); err == nil {
					t.Errorf("%s has answered", addr)
				}
			}
		})
	}
	// Behind that lock, each of these would wait for several resolutions of 2 s.
	const visits = 8
	visited := background(func() error {
		return repeat(visits, 1, func(int) error {
			c, err := tryDial(cfg, live)
			if err != nil {
				return err
			}
			defer c.Close()
			return exchange(c, kib)
		})
	})
	require.NoError(t, await(t, visited, visits*time.Second))
}

// Before release 1.20, a device's name also matches those that begin with it.
func TestDeviceIsNotTakenForOneWithALongerName(t *testing.T) {
	needVerbsBesideTCP(t)
	// The mistake depends on the order, and a query makes one that a list does not.
	names := []string{"mlx_10", "mlx_1", "mlx_11"}
	host := func(i int) string { return fmt.Sprintf("203.0.113.%d", 10+i) }
	if !isChild(t) {
		for i, name := range names {
			addDevice(t, name)
			run(t, "ip address add %s/32 dev %s", host(i), name)
		}
	}
	if !isolate(t) {
		return
	}
	listed := map[string][]netip.Addr{}
	devices, err := testenv.Fabric(t).Devices(t.Context())
	require.NoError(t, err)
	for _, device := range devices {
		listed[device.Name] = device.Addrs
	}
	for i, name := range names {
		ln := listenAt(t, testenv.Config(), net.JoinHostPort(host(i), "0"))
		client, server := dial(t, ln.Addr().String()), accept(t, ln)
		go echo(server)
		require.NoError(t, exchange(client, kib))
		require.Equal(t, []string{name, name}, []string{client.Info().Device, server.Info().Device})
		for j := range names {
			has := require.NotContains
			if i == j {
				has = require.Contains
			}
			has(t, listed[name], netip.MustParseAddr(host(j)), name)
		}
	}
}

// Soft-RoCE pins no queues, so memory that is registered past the budget plays their part.
func TestPinnedQueuesAreNotLentAgain(t *testing.T) {
	needVerbsBesideTCP(t)
	t.Parallel()
	if !isolate(t, unprivileged, ownEndpoints) {
		return
	}
	const limit, queues = 8 * mib, 5 * mib
	p := startPeer(t, script{})
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}))
	verbs := testenv.Fabric(t)
	path, err := verbs.Resolve(netip.AddrPort{}, netip.MustParseAddrPort(p.addr))
	require.NoError(t, err)
	defer path.Free()
	domain, err := path.OpenDomain(progress.Ops(verbs, 1))
	require.NoError(t, err)
	defer domain.Close()
	region, err := domain.Register(queues)
	require.NoError(t, err)

	busy := dialMany(t, p.addr, 4)
	require.EqualValues(t, limit-queues, fabricnet.ReadMetrics().PinnedLimit)
	require.NoError(t, exchangeOnAll(busy, mib))
	require.NoError(t, exchangeOnAll(dialMany(t, p.addr, 16), kib), "busy connections have left nothing for new ones")

	region.Deregister()
	region.Unmap()
	dialMany(t, p.addr, 8)
	require.EqualValues(t, limit*7/8, fabricnet.ReadMetrics().PinnedLimit)
}
