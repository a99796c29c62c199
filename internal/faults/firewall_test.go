//go:build linux

package faults

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These tests are about the firewall rules of a listener's TCP port, which must
// also hold for fabrics whose data never passes that port.

// needBypass skips unless the provider leaves the TCP port to the kernel.
func needBypass(t *testing.T) {
	t.Helper()
	if !onKernel() && !onShm() && (testenv.Provider() != "verbs" || testenv.OnSoftIWARP()) {
		t.Skipf("%s holds the TCP port itself", testenv.Provider())
	}
}

// fabricThenKernel selects the provider under test, and then kernel.
func fabricThenKernel() fabricnet.Config {
	if onKernel() {
		return testenv.Config()
	}
	return providers(testenv.Provider(), "kernel")
}

func portOf(ln net.Listener) int { return ln.Addr().(*net.TCPAddr).Port }

// These are the chains that a rule may go in. Translation comes at the output
// hook, since the dialer is in the listener's namespace.
const (
	filterChain = "type filter hook input priority 0"
	natChain    = "type nat hook output priority -100"
)

// addRule applies an action of nft to ln's port until the test ends. It may
// follow privateNetwork only.
func addRule(t *testing.T, ln net.Listener, chain, action string) {
	t.Helper()
	addTable(t, fmt.Sprint("port", portOf(ln)), chain, fmt.Sprintf("tcp dport %d %s", portOf(ln), action))
}

// addTable applies one rule of nft until the test ends.
func addTable(t *testing.T, name, chain, rule string) {
	t.Helper()
	rules := filepath.Join(t.TempDir(), "rules")
	require.NoError(t, os.WriteFile(rules, fmt.Appendf(nil, `table ip %s {
		chain rules {
			%s
			%s
		}
	}
	`, name, chain, rule), 0o600))
	run(t, "nft --file %s", rules)
	t.Cleanup(func() { run(t, "nft delete table ip %s", name) })
}

// requireNoAccept fails if any connection waits for Accept.
func requireNoAccept(t *testing.T, ln *fabricnet.Listener) {
	t.Helper()
	require.NoError(t, ln.SetDeadline(time.Now().Add(stretch(50*time.Millisecond))))
	c, err := ln.Accept()
	if err == nil {
		defer c.Close()
		t.Fatalf("Accept returned a connection from %v", c.RemoteAddr())
	}
	requireTimeout(t, err)
}

// dialWithin is a dial that is meant to fail.
func dialWithin(limit time.Duration, cfg fabricnet.Config, addr string) error {
	c, err := (&fabricnet.Dialer{Config: cfg, Timeout: limit}).Dial("tcp", addr)
	if err == nil {
		_ = c.Close()
	}
	return err
}

// A firewallCheck dials addr once rule has put an action on its port.
type firewallCheck func(t *testing.T, addr string, rule func(chain, action string))

// behindFirewall runs check on a listener with kernel and on one without. The
// same rule must then stop a dial on the fabric alone, and nobody may get in.
func behindFirewall(t *testing.T, check firewallCheck) {
	needBypass(t)
	if !testenv.OnVerbs() { // The guest has only one network.
		t.Parallel()
	}
	for name, cfg := range map[string]fabricnet.Config{"with kernel": fabricThenKernel(), "alone": testenv.Config()} {
		t.Run(name, func(t *testing.T) {
			// What a dialer remembers of one case must not decide the next, even in the guest.
			if !privateNetwork(t) || !isolate(t) {
				return
			}
			listen := func() *fabricnet.Listener { return testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg}) }
			open, first, second := listen(), listen(), listen()
			require.NoError(t, exchange(dial(t, serve(t, open, echo)), kib), "a port without a rule")

			check(t, first.Addr().String(), func(chain, action string) {
				addRule(t, first, chain, action)
				addRule(t, second, chain, action)
			})
			requireNoAccept(t, first)
			if !onKernel() {
				// A shared endpoint's connect would outlive the dial, and the test would have to wait for it.
				require.Error(t, dialWithin(stretch(300*time.Millisecond), exclusive(true), second.Addr().String()), "on the fabric alone")
				requireNoAccept(t, second)
			}
		})
	}
}

func TestFirewallRejectRefusesTheDial(t *testing.T) {
	behindFirewall(t, func(t *testing.T, addr string, rule func(chain, action string)) {
		rule(filterChain, "reject")
		_, err := net.DialTimeout("tcp", addr, patience())
		require.ErrorIs(t, err, syscall.ECONNREFUSED, "with package net")
		require.ErrorIs(t, dialWithin(patience(), fabricThenKernel(), addr), syscall.ECONNREFUSED)
	})
}

func TestFirewallDropTimesTheDialOut(t *testing.T) {
	behindFirewall(t, func(t *testing.T, addr string, rule func(chain, action string)) {
		rule(filterChain, "drop")
		limit := stretch(300 * time.Millisecond)
		plain := background(func() error {
			_, err := net.DialTimeout("tcp", addr, limit)
			return err
		})
		requireTimeout(t, dialWithin(limit, fabricThenKernel(), addr))
		requireTimeout(t, <-plain)
	})
}

// A sidecar is an echo server that keeps all that it receives.
type sidecar struct {
	net.Listener
	heard           transcript
	accepted, ended atomic.Int64
}

func startSidecar(t *testing.T, ln net.Listener) *sidecar {
	s := &sidecar{Listener: ln}
	serve(t, s, func(c net.Conn) {
		defer s.ended.Add(1)
		defer c.Close()
		_, _ = io.Copy(c, io.TeeReader(c, &s.heard)) // The client judges the echo.
	})
	return s
}

// Accept counts in order, so an answer on one connection shows that the earlier ones are counted.
func (s *sidecar) Accept() (net.Conn, error) {
	c, err := s.Listener.Accept()
	if err == nil {
		s.accepted.Add(1)
	}
	return c, err
}

// requireDiverted expects dials to addr to reach the sidecar, as those of package net do.
func requireDiverted(t *testing.T, addr string, s *sidecar) {
	t.Helper()
	var said string
	say := func(c net.Conn, words string) {
		t.Helper()
		said += words
		_, err := io.WriteString(c, words)
		require.NoError(t, err)
		_, err = io.ReadFull(c, make([]byte, len(words)))
		require.NoError(t, err)
		require.Equal(t, said, s.heard.String())
		assert.Equal(t, addr, c.RemoteAddr().String())
		require.NoError(t, c.Close())
	}
	dialOnKernel := func() net.Conn {
		t.Helper()
		c := dialWith(t, fabricThenKernel(), addr)
		require.Equal(t, "kernel", c.Info().Provider)
		return c
	}
	say(plainClient(t, addr, nil), "with package net;")
	say(dialOnKernel(), "the first dial;")
	before := s.accepted.Load()
	say(dialOnKernel(), "the second dial;")
	// A dial that tried the fabric again would have connected a control socket too.
	assert.Equal(t, before+1, s.accepted.Load(), "connections after the second dial")

	t.Cleanup(func() { // The dial on the fabric alone, which is still to come, must say nothing either.
		eventually(t, patience(), func() error { return atMost("connections left open", s.accepted.Load()-s.ended.Load(), 0) })
		assert.Equal(t, said, s.heard.String())
	})
}

func TestFirewallRedirectReachesTheSidecar(t *testing.T) {
	behindFirewall(t, func(t *testing.T, addr string, rule func(chain, action string)) {
		ln, err := net.Listen("tcp", "127.0.0.1:0") // That is where a redirect sends the host's own packets.
		require.NoError(t, err)
		s := startSidecar(t, ln)
		rule(natChain, fmt.Sprint("redirect to :", portOf(s)))
		requireDiverted(t, addr, s)
	})
}

func TestFirewallDNATReachesAPlainServer(t *testing.T) {
	behindFirewall(t, func(t *testing.T, addr string, rule func(chain, action string)) {
		s := startSidecar(t, plainListener(t))
		rule(natChain, fmt.Sprint("dnat to ", s.Addr()))
		requireDiverted(t, addr, s)
	})
}

// That listener shares the first one's process, and must not vouch for sockets that were named to the first.
func TestFirewallDNATReachesAnotherListener(t *testing.T) {
	behindFirewall(t, func(t *testing.T, addr string, rule func(chain, action string)) {
		s := startSidecar(t, listenAt(t, fabricThenKernel(), testenv.Addr()))
		rule(natChain, fmt.Sprint("dnat to ", s.Addr()))
		requireDiverted(t, addr, s)
	})
}

// besideOnTCPPort lists the provider under test, and then one of libfabric's that takes the TCP port.
func besideOnTCPPort(t *testing.T, holder string) fabricnet.Config {
	t.Helper()
	needFabric(t)
	needBypass(t)
	if testenv.BuiltWith("CGO_ENABLED", "0") {
		t.Skipf("a program without cgo has no %s", holder)
	}
	return providers(testenv.Provider(), holder)
}

func TestFirewallHoldsWhereTCPProviderHasThePort(t *testing.T) {
	both := besideOnTCPPort(t, "tcp")
	if !privateNetwork(t) || !isolate(t) {
		return
	}
	listen := func() *fabricnet.Listener { return testenv.ListenWith(t, fabricnet.ListenConfig{Config: both}) }
	open, shut := serve(t, listen(), echo), listen()
	own := exclusive(true)
	visitBoth := func() {
		for _, cfg := range []fabricnet.Config{own, {Providers: []string{"tcp"}, Exclusive: true}} {
			c := dialWith(t, cfg, open)
			require.NoError(t, errors.Join(exchange(c, 100*kib), c.Close()))
		}
	}
	visitBoth()
	before := steady(t)
	for range count(20, 3) {
		visitBoth()
	}
	assert.Equal(t, before, steady(t))
	assert.Empty(t, fabricnet.ReadMetrics().Providers["tcp"].Refusals, "a control socket is no stranger")

	addRule(t, shut, filterChain, "reject")
	require.ErrorIs(t, dialWithin(patience(), own, shut.Addr().String()), syscall.ECONNREFUSED)
	require.ErrorIs(t, dialWithin(patience(), both, shut.Addr().String()), syscall.ECONNREFUSED)
	requireNoAccept(t, shut)
}

func TestNoFabricServesBesideAProviderThatKeepsTheTCPPortToItself(t *testing.T) {
	both := besideOnTCPPort(t, "sockets")
	if !isolate(t) {
		return
	}
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: both})
	info := ln.Info()
	require.Equal(t, []string{"sockets"}, info.Providers)
	require.Len(t, info.Skipped, 1)
	assert.Contains(t, info.Skipped[0].Reason, "the TCP port, which sockets does not share")
	require.Error(t, dialWithin(stretch(300*time.Millisecond), exclusive(true), ln.Addr().String()))
	assert.Equal(t, "sockets", dialWith(t, both, ln.Addr().String()).Info().Provider)
}

func TestRefusalOfOneFabricLeavesTheDialToTheOneOnTheTCPPort(t *testing.T) {
	both := besideOnTCPPort(t, "tcp")
	if !isolate(t) {
		return
	}
	addr := serve(t, testenv.ListenWith(t, fabricnet.ListenConfig{Config: both, MaxConns: 1}), echo)
	all := providers(testenv.Provider(), "tcp", "kernel")
	requireOnFabric(t, dialWith(t, testenv.Config(), addr))
	assert.Equal(t, "tcp", dialWith(t, all, addr).Info().Provider)
	err := dialWithin(patience(), providers(testenv.Provider(), "kernel"), addr)
	require.ErrorContains(t, err, "MaxConns", "kernel must not connect to a port that serves no plain client")
}

// requireControlSockets shows that a connection on tcp has them, by having it fail over.
func requireControlSockets(t *testing.T, c *fabricnet.Conn) {
	t.Helper()
	require.NoError(t, exchange(c, kib))
	require.Equal(t, 1, testenv.CutSockets(t, c.RemoteAddr().String()))
	require.NoError(t, exchange(c, 100*kib))
	requireCounts(t, 1, 1)
}

func TestTCPProviderNeedsNoPortButItsOwn(t *testing.T) {
	needTCPProvider(t)
	if !privateNetwork(t) {
		return
	}
	p := startPeer(t, script{Addr: fixedAddr()})
	addTable(t, "others", filterChain, "tcp flags == syn tcp dport != 7000 drop")
	requireControlSockets(t, dial(t, p.addr))
}

// An endpoint that went on without its control sockets could not fail over, and nothing would say so.
func TestRuleThatRefusesAControlSocketRefusesTheDialOnTCPProvider(t *testing.T) {
	needTCPProvider(t)
	if !privateNetwork(t) {
		return
	}
	ln := testenv.Listen(t)
	addRule(t, ln, filterChain, "tcp flags == syn numgen inc mod 2 == 1 reject with tcp reset") // The provider's own socket comes first.
	require.ErrorIs(t, dialWithin(patience(), exclusive(true), ln.Addr().String()), syscall.ECONNREFUSED)
	requireNoAccept(t, ln)
}

// With direct server return, both ends see the same addresses, and each socket may reach another server.
func TestTCPProviderDoesWithoutControlSocketsThatReachAnotherServer(t *testing.T) {
	needTCPProvider(t)
	for name, strays := range map[string]string{"both": "!= 0", "the first": "== 1", "the second": "== 2"} {
		t.Run(name, func(t *testing.T) {
			if !privateNetwork(t) {
				return
			}
			ln, other := testenv.Listen(t), testenv.Listen(t)
			addRule(t, ln, natChain, fmt.Sprintf("numgen inc mod 3 %s redirect to :%d", strays, portOf(other)))
			addr := serve(t, ln, echo)
			for range 10 { // A dial that waited for the sockets would run out of time.
				c, err := (&fabricnet.Dialer{Config: exclusive(true), Timeout: wire.HandshakeTimeout / 2}).Dial("tcp", addr)
				require.NoError(t, err)
				require.NoError(t, errors.Join(exchange(c, 100*kib), c.Close()))
			}
			requireNoAccept(t, other)
			require.NotEmpty(t, ownMetrics().Refusals, "no socket has strayed")
		})
	}
}

func TestTCPProviderWithoutProcServesAloneAndSaysSo(t *testing.T) {
	needTCPProvider(t)
	needRoot(t)
	if !isolate(t) {
		return
	}
	require.NoError(t, visit(serve(t, testenv.Listen(t), echo), kib)) // That loads libfabric.
	root, err := os.Open("/")
	require.NoError(t, err)
	defer root.Close()
	require.NoError(t, syscall.Chroot(t.TempDir()))
	both := providers("shm", "tcp")
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: both})
	c := dialWith(t, both, serve(t, ln, echo))
	require.NoError(t, errors.Join(root.Chdir(), syscall.Chroot(".")))

	info := ln.Info()
	require.Equal(t, []string{"tcp"}, info.Providers)
	require.Len(t, info.Skipped, 1)
	assert.Contains(t, info.Skipped[0].Reason, "the TCP port, which tcp does not share here")
	requireControlSockets(t, c)
}
