//go:build linux

package faults

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// needVerbsBesideTCP skips unless verbs can share a port number with a
// provider that uses the TCP port.
func needVerbsBesideTCP(t *testing.T) {
	t.Helper()
	needGuest(t)
	if onRDM() {
		t.Skipf("%s takes the TCP port itself", testenv.Provider())
	}
}

// requireServes checks that ln can be reached at host, on the given provider.
func requireServes(t *testing.T, ln *fabricnet.Listener, provider, host string) {
	t.Helper()
	addr := portAt(host, ln)
	client := dialWith(t, providers(provider), addr)
	require.NoError(t, ln.SetDeadline(time.Now().Add(patience())))
	server, err := ln.Accept()
	require.NoError(t, err)
	assert.Equal(t, addr, server.LocalAddr().String())
	assert.Equal(t, provider, server.(*fabricnet.Conn).Info().Provider)
	go echo(server)
	require.NoError(t, errors.Join(exchange(client, kib), client.Close()), "%s at %s", provider, addr)
}

func TestWildcardListenerServesEveryAddress(t *testing.T) {
	if privateNetwork(t) {
		requireWildcardServesEveryAddress(t)
	}
}

// Package net overrides this setting for its own sockets, and libfabric does not.
func TestWildcardListenerServesIPv4DespiteBindV6Only(t *testing.T) {
	if !privateNetwork(t) {
		return
	}
	const setting = "/proc/sys/net/ipv6/bindv6only"
	require.NoError(t, os.WriteFile(setting, []byte("1"), 0))
	t.Cleanup(func() { require.NoError(t, os.WriteFile(setting, []byte("0"), 0)) })
	requireWildcardServesEveryAddress(t)
}

// The drivers irdma and cxgb4 give a listener on "::" no IPv4 clients. Soft-iWARP does, so
// this test looks at what is bound.
func TestWildcardListenerOnIWARPBindsIPv4Itself(t *testing.T) {
	needVerbsBesideTCP(t)
	if !testenv.OnSoftIWARP() {
		t.Skip("applies to iWARP only")
	}
	requireBinds := func(hosts ...string) {
		t.Helper()
		ln := listenAt(t, testenv.Config(), ":0")
		defer ln.Close()
		for _, host := range hosts {
			require.Contains(t, run(t, "rdma resource show cm_id"), fmt.Sprintf("src-addr %s:%d", host, ln.Addr().(*net.TCPAddr).Port))
		}
		requireServes(t, ln, "verbs", testenv.Host())
	}
	requireBinds(os.Getenv("RDMA_ADDR"), os.Getenv("RDMA_PEER_ADDR"), os.Getenv("RDMA_ADDR6"))

	run(t, "ip address delete %s/64 dev veth0", os.Getenv("RDMA_ADDR6"))
	defer run(t, "ip address add %s/64 dev veth0", os.Getenv("RDMA_ADDR6"))
	requireBinds("0.0.0.0")
}

func requireWildcardServesEveryAddress(t *testing.T) {
	t.Helper()
	hosts := []string{os.Getenv("RDMA_ADDR"), os.Getenv("RDMA_PEER_ADDR"), os.Getenv("RDMA_ADDR6")}
	if !testenv.OnVerbs() {
		hosts = []string{"127.0.0.1", "::1", nearHost, farHost}
		run(t, "ip address add %s dev lo", nearHost)
		run(t, "ip address add %s dev lo", farHost)
	}
	names := []string{testenv.Provider()}
	if testenv.Provider() == "verbs" && !testenv.OnSoftIWARP() {
		names = append(names, "tcp")
	}

	ln := listenAt(t, providers(names...), ":0")
	require.ElementsMatch(t, names, ln.Info().Providers)
	require.Equal(t, portAt("::", ln), ln.Addr().String())
	for _, provider := range names {
		for _, host := range hosts {
			requireServes(t, ln, provider, host)
		}
	}
}

func TestLoopbackListenerIsHiddenFromRDMADevice(t *testing.T) {
	needVerbsBesideTCP(t)
	ln := listenAt(t, providers("verbs", "tcp"), "127.0.0.1:0")
	assert.Equal(t, []string{"tcp"}, ln.Info().Providers)
	for _, provider := range []string{"verbs", "tcp"} {
		for _, host := range []string{os.Getenv("RDMA_ADDR"), os.Getenv("RDMA_PEER_ADDR")} {
			_, err := tryDial(providers(provider), portAt(host, ln))
			require.ErrorIs(t, err, syscall.ECONNREFUSED, "%s at %s", provider, host)
		}
	}
	requireServes(t, ln, "tcp", "127.0.0.1")
}

func TestDeadRDMAPathFallsBackOnceAndIsRemembered(t *testing.T) {
	needVerbsBesideTCP(t)
	// This process would remember the dead path in later tests.
	if !isolate(t) {
		return
	}
	testenv.Fabric(t) // In the guest, a dial may not wait for libfabric to load.
	cfg := providers("verbs", "kernel")
	p := startFarPeer(t, script{Config: cfg})
	first := dialWith(t, fabricnet.Config{Providers: cfg.Providers, Exclusive: true}, p.addr) // Later dials would share its control sockets.
	require.Equal(t, "verbs", first.Info().Provider)
	// TCP goes round the link, as it does where RDMA has a network to itself.
	const detour = "pref 2 ipproto tcp lookup local"
	run(t, "ip rule add %s", detour)
	t.Cleanup(func() { run(t, "ip rule delete %s", detour) })
	p.cut()

	conns := []*fabricnet.Conn{first}
	for _, limit := range []time.Duration{3 * time.Second, time.Second} {
		start := time.Now()
		conn, err := (&fabricnet.Dialer{Config: cfg}).Dial("tcp", p.addr)
		require.NoError(t, err)
		defer conn.Close()
		c := conn.(*fabricnet.Conn)
		assert.Less(t, time.Since(start), limit)
		info := c.Info()
		require.Equal(t, "kernel", info.Provider)
		require.Len(t, info.Skipped, 1)
		assert.Equal(t, "verbs", info.Skipped[0].Provider)
		assert.Contains(t, info.Skipped[0].Reason, "no answer")
		conns = append(conns, c)
	}
	assert.EqualValues(t, 2, fabricnet.ReadMetrics().Fallbacks["verbs"])
	require.NoError(t, exchangeOnAll(conns, kib))
}
