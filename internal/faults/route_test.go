//go:build linux

package faults

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about dials that sharing would send to the wrong listener.

// inNetworkOf calls f on a thread that has entered the peer's network namespace.
func inNetworkOf(t *testing.T, p *peer, f func()) {
	t.Helper()
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	require.NoError(t, err)
	defer home.Close()
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", p.process))
	require.NoError(t, err)
	defer theirs.Close()

	require.NoError(t, unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET))
	f()
	require.NoError(t, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
	runtime.UnlockOSThread() // After a failure the thread ends with its goroutine.
}

func TestDialFromAnotherNamespaceReachesItsListener(t *testing.T) {
	if testenv.OnVerbs() {
		t.Skip("the guest's RDMA devices have addresses in one namespace only")
	}
	if !privateNetwork(t) {
		return
	}
	s := script{Role: introducing, Addr: fixedAddr()}
	outer, inner := startPeer(t, s), launchPeer(t, ownNetwork)
	inner.ip(t, "link set lo up")
	inner.perform(t, s)
	requireReaches := func(p *peer) {
		t.Helper()
		c := dial(t, s.Addr)
		require.Equal(t, p.process, introduced(t, c).Process)
		require.NoError(t, exchange(c, 64*kib))
	}

	for range 2 { // Neither side's endpoint may serve the other's next dial.
		requireReaches(outer)
		inNetworkOf(t, inner, func() { requireReaches(inner) })
	}
}

func TestListenerInAnotherNamespaceServesThereOrSaysThatItCannot(t *testing.T) {
	if testenv.OnVerbs() {
		t.Skip("the guest's RDMA devices have addresses in one namespace only")
	}
	if !privateNetwork(t) {
		return
	}
	cannot := !onKernel() && testenv.Fabric(t).IPEndpoints
	inner := launchPeer(t, ownNetwork)
	inner.ip(t, "link set lo up")
	inNetworkOf(t, inner, func() {
		if cannot {
			_, err := (&fabricnet.ListenConfig{Config: testenv.Config()}).Listen(t.Context(), "tcp", fixedAddr())
			require.ErrorIs(t, err, fabricnet.ErrUnavailable)
			require.ErrorContains(t, err, "the process's own network namespace")
			return
		}
		addr := serve(t, listenAt(t, testenv.Config(), fixedAddr()), echo)
		require.NoError(t, exchange(dial(t, addr), 64*kib))
	})
}

// startBackend starts a peer on a link of its own, which has the given /30 of 192.0.2.0/24.
func startBackend(t *testing.T, subnet int, port string) (p *peer, host string) {
	t.Helper()
	gateway, host := fmt.Sprint("192.0.2.", 4*subnet+1), fmt.Sprint("192.0.2.", 4*subnet+2)
	p = launchPeer(t, ownNetwork)
	run(t, "ip link add name near%d up type veth peer name far netns %d", subnet, p.process)
	run(t, "ip address add %s/30 dev near%d", gateway, subnet)
	p.ip(t, "address add "+host+"/30 dev far")
	p.ip(t, "link set far up")
	p.ip(t, "route add default via "+gateway)
	p.perform(t, script{Role: introducing, Addr: net.JoinHostPort(host, port)})
	return p, host
}

func TestLoadBalancerSeesEveryConnection(t *testing.T) {
	if onShm() || testenv.OnVerbs() {
		t.Skipf("%s does not pass through the kernel's NAT", testenv.Provider())
	}
	if onRDM() {
		t.Skip("RDM does not cross NAT, and a dial says so")
	}
	if !privateNetwork(t) {
		return
	}
	const service, port, each = "198.51.100.1", "7000", 3
	first, firstHost := startBackend(t, 0, port)
	second, secondHost := startBackend(t, 1, port)
	run(t, "ip route add %s via %s", service, firstHost)
	rules := filepath.Join(t.TempDir(), "rules")
	require.NoError(t, os.WriteFile(rules, fmt.Appendf(nil, `table ip balancer {
		chain output {
			type nat hook output priority -100
			ip daddr %s tcp dport %s dnat to numgen inc mod 2 map { 0 : %s, 1 : %s }
		}
	}
	`, service, port, firstHost, secondHost), 0o600))
	run(t, "nft --file %s", rules)

	addr := net.JoinHostPort(service, port)
	served := make(map[process]int)
	for range 2 * each {
		c := dial(t, addr)
		seen := introduced(t, c)
		served[seen.Process]++
		assert.False(t, c.Info().Shared, "at the dialer")
		assert.False(t, seen.Shared, "at the listener")
		assert.Equal(t, addr, c.RemoteAddr().String())
		require.NoError(t, exchange(c, 64*kib))
	}
	assert.Equal(t, map[process]int{first.process: each, second.process: each}, served)
}
