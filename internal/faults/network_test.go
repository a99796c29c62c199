//go:build linux

package faults

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These addresses exist only in the namespaces that the tests make.
const (
	nearHost = "192.0.2.1"
	farHost  = "192.0.2.2"
	farMAC   = "02:00:00:00:00:02"
)

// run runs a command whose arguments hold no spaces.
func run(t testing.TB, format string, args ...any) string {
	t.Helper()
	words := strings.Fields(fmt.Sprintf(format, args...))
	if _, err := exec.LookPath(words[0]); err != nil {
		testenv.Missing(t, "%v", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience()) // t.Context ends before cleanups.
	defer cancel()
	out, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput()
	require.NoError(t, err, "%s: %s", words, out)
	return string(out)
}

// needGuest skips unless the test runs on verbs in the guest of
// scripts/rdma-vm, whose network is the test's to break.
func needGuest(t testing.TB) {
	t.Helper()
	if !testenv.OnVerbs() {
		t.Skip("applies to verbs only")
	}
	if os.Getenv("RDMA_DRIVER") == "" || os.Getenv("RDMA_PEER_ADDR") == "" {
		testenv.Missing(t, "needs the guest of scripts/rdma-vm")
	}
}

// privateNetwork is like isolate, for a test that changes the network. The
// guest has only one, so tests take turns there. Elsewhere each gets a
// namespace, and they run in parallel. The options apply only there.
func privateNetwork(t *testing.T, options ...childOption) bool {
	t.Helper()
	if testenv.OnVerbs() {
		needGuest(t)
		return true
	}
	t.Parallel()
	if !isolate(t, append(options, ownNetwork)...) {
		return false
	}
	run(t, "ip link set lo up")
	return true
}

// ip runs that command in the peer's network namespace.
func (p *peer) ip(t testing.TB, command string) {
	t.Helper()
	run(t, "nsenter --net --target %d ip %s", p.process, command)
}

// fixedAddr is free after privateNetwork. Its port lies below the ephemeral
// ones, so no dial takes it while nothing listens there.
func fixedAddr() string { return net.JoinHostPort(testenv.Host(), "7000") }

// A farPeer is a peer behind a link that can be cut. The near end sees silence
// then, and no error.
type farPeer struct {
	*peer
	cut, mend func()
	// unplug cuts the link for good, so that another far peer can take the address.
	unplug func()
}

// startFarPeer may follow privateNetwork only.
func startFarPeer(t *testing.T, s script) farPeer {
	t.Helper()
	if onShm() {
		t.Skip("shm crosses no link")
	}
	if testenv.OnVerbs() {
		return startGuestPeer(t, s)
	}
	p := launchFarPeer(t)
	s.Addr = cmp.Or(s.Addr, net.JoinHostPort(farHost, "0"))
	p.perform(t, s)
	return p
}

// launchFarPeer starts a process at farHost, in a namespace of its own, that waits for its script.
func launchFarPeer(t testing.TB) farPeer {
	t.Helper()
	p := launchPeer(t, ownNetwork)
	far := func(command string) { p.ip(t, command) }
	run(t, "ip link add name near up type veth peer name far address %s netns %d", farMAC, p.process)
	run(t, "ip address add %s/24 dev near", nearHost)
	far("address add " + farHost + "/24 dev far")
	far("link set far up")
	// Without this, failed ARP would report the cut.
	run(t, "ip neighbour replace %s lladdr %s dev near", farHost, farMAC)
	return farPeer{
		peer:   p,
		cut:    func() { far("link set far down") },
		mend:   func() { far("link set far up") },
		unplug: func() { run(t, "ip link delete near") },
	}
}

// The guest's link is cut by dropping its packets. Taking it down would leave
// Soft-RoCE without a route, which it does not survive.
func startGuestPeer(t *testing.T, s script) farPeer {
	t.Helper()
	s.Addr = cmp.Or(s.Addr, net.JoinHostPort(os.Getenv("RDMA_PEER_ADDR"), "0"))
	lose := func(percent int) {
		run(t, "tc qdisc replace dev veth0 root netem loss %d%%", percent)
		run(t, "tc qdisc replace dev veth1 root netem loss %d%%", percent)
	}
	cut := func() { lose(100) }
	p := farPeer{peer: startPeer(t, s), cut: cut, mend: func() { lose(0) }, unplug: cut}
	t.Cleanup(p.mend)
	return p
}

// portAt returns the address of ln's port on host.
func portAt(host string, ln net.Listener) string {
	return net.JoinHostPort(host, strconv.Itoa(ln.Addr().(*net.TCPAddr).Port))
}
