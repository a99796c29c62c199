//go:build linux

package faults

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about dials that have to wait, or must not, as on TCP.

func TestPatientDialsOfTwentyProcessesAllSucceed(t *testing.T) {
	testenv.Once(t)
	needSharing(t)
	const processes, each = 20, 600
	server := startPeer(t, script{Crowd: processes*each + 1}) // It only ever accepts.
	var clients []*peer
	for range processes {
		clients = append(clients, launchPeer(t))
	}
	for _, p := range clients {
		p.hand(t, script{Role: ignoring, Addr: server.addr, Dials: each, AtOnce: true})
	}
	for _, p := range clients {
		require.Equal(t, "ready "+server.addr, p.readLine(t))
	}
}

func TestPatientDialsOutlastALateAccept(t *testing.T) {
	testenv.Once(t)
	needSharing(t)
	const dials = 5000
	ln := testenv.Listen(t)
	refusals := func() int64 { return fabricnet.ReadMetrics().Providers[testenv.Provider()].Refusals["backlog"] }
	client, before := launchPeer(t), refusals()
	client.hand(t, script{Role: ignoring, Addr: ln.Addr().String(), Dials: dials, AtOnce: true})
	eventually(t, patience(), func() error { return atMost("refusals before the backlog was full", before, refusals()-1) })
	time.Sleep(2 * time.Second)
	for range dials {
		accept(t, ln)
	}
	require.Equal(t, "ready "+ln.Addr().String(), client.readLine(t))
	requireNoAccept(t, ln)
}

// The pause is longer than a handshake may take. Only the first server has an endpoint already.
func TestPatientDialsReachAServerThatIsPausedFor13Seconds(t *testing.T) {
	testenv.Once(t)
	needFabric(t)
	t.Parallel()
	servers := []*peer{startPeer(t, script{Role: introducing}), startPeer(t, script{Role: introducing})}
	introduced(t, dial(t, servers[0].addr))
	conns := make([]*fabricnet.Conn, len(servers))
	var dials []<-chan error
	for i, p := range servers {
		p.pause(t)
		dials = append(dials, background(func() error {
			c, err := (&fabricnet.Dialer{Config: testenv.Config()}).Dial("tcp", p.addr)
			conns[i], _ = c.(*fabricnet.Conn)
			return err
		}))
	}
	staysBlocked(t, 13*time.Second, dials...)
	for i, p := range servers {
		p.resume(t)
		require.NoError(t, await(t, dials[i], patience()))
		assert.EqualValues(t, len(servers)-i, introduced(t, conns[i]).Serial, "the server has accepted what no dial returned")
		require.NoError(t, conns[i].Close())
	}
}

func TestDialsInTurnAreAcceptedInOrderWithEightPs(t *testing.T) {
	t.Parallel()
	if !isolate(t, withEnv("GOMAXPROCS=8")) {
		return
	}
	ln := testenv.Listen(t)
	for _, c := range dialInTurns(t, ln.Addr().String(), scaled(count(300, 60), 10), 1) {
		require.Equal(t, c.LocalAddr().String(), accept(t, ln).RemoteAddr().String())
	}
}

func TestClientsOfTwoListenersHaveDifferentAddresses(t *testing.T) {
	needSharing(t)
	t.Parallel()
	listeners := []*fabricnet.Listener{testenv.Listen(t), testenv.Listen(t)}
	seen := make(map[string]bool)
	const dials = 20
	for i := range dials {
		ln := listeners[i%2]
		dial(t, ln.Addr().String())
		seen[accept(t, ln).RemoteAddr().String()] = true
	}
	assert.Len(t, seen, dials)
}

func TestLastingRefusalIsRemembered(t *testing.T) {
	needVerbsBesideTCP(t)
	cfg := mixedFleet(t)
	if !isolate(t) {
		return
	}
	addr := serve(t, plainListener(t), echo)
	passedOver := func() error {
		c, err := (&fabricnet.Dialer{Config: cfg, FallbackDelay: patience()}).Dial("tcp", addr)
		require.NoError(t, err)
		defer c.Close()
		requireFellBack(t, c, "refused")
		if reason := c.(*fabricnet.Conn).Info().Skipped[0].Reason; !strings.HasPrefix(reason, "passed over") {
			return errors.New(reason)
		}
		return nil
	}
	require.Error(t, passedOver(), "one refusal may be that of a server which is being replaced")
	eventually(t, patience(), passedOver)
	require.NoError(t, passedOver())
}

// translate has port 80 of ip lead to addr, for TCP alone. What RDMA sends there goes to a gateway that is silent.
func translate(t *testing.T, ip, addr string) {
	const gateway = "198.51.100.99"
	addTable(t, "translation", natChain, "ip daddr "+ip+" tcp dport 80 dnat to "+addr)
	run(t, "ip neighbour add %s lladdr 02:00:00:00:00:99 dev veth0", gateway)
	t.Cleanup(func() { run(t, "ip neighbour delete %s dev veth0", gateway) })
	run(t, "ip route add %s via %s dev veth0 onlink src %s", ip, gateway, testenv.Host())
	t.Cleanup(func() { run(t, "ip route delete %s", ip) })
}

func TestPublicAddressBehindAGatewayIsNotTriedOnRDMA(t *testing.T) {
	needGuest(t)
	cfg := mixedFleet(t)
	if !isolate(t) {
		return
	}
	const public = "198.18.0.7"
	translate(t, public, serve(t, plainListener(t), echo))
	c := dialWith(t, cfg, public+":80")
	requireFellBack(t, c, "public address")
	require.NoError(t, exchange(c, kib))
}

func TestClusterIPDelaysOneDialAndKeepsNoGoroutine(t *testing.T) {
	needGuest(t)
	cfg := mixedFleet(t)
	if !isolate(t) {
		return
	}
	const clusterIP = "10.96.0.7"
	server := startPeer(t, script{Config: cfg, Role: introducing})
	warm, err := (&fabricnet.Dialer{Config: cfg, FallbackDelay: -1}).Dial("tcp", server.addr) // That loads libfabric.
	require.NoError(t, errors.Join(err, warm.Close()))

	translate(t, clusterIP, server.addr)

	before := steady(t).goroutines
	for i, reason := range []string{"^no answer within 300ms", "^passed over", "^passed over"} {
		c, err := (&fabricnet.Dialer{Config: cfg}).Dial("tcp", clusterIP+":80")
		require.NoError(t, err)
		requireFellBack(t, c, reason)
		assert.EqualValues(t, i+2, introduced(t, c).Serial)
		require.NoError(t, c.Close())
		requireGoroutinesEnd(t, before)
	}
}

func TestConnectToAPausedServerKeepsNoGoroutineAfterTheLastClose(t *testing.T) {
	cfg := mixedFleet(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	p := startPeer(t, script{Config: cfg})
	p.pause(t)
	before := steady(t).goroutines
	c := dialWith(t, cfg, p.addr)
	requireFellBack(t, c, "^no answer within")
	require.NoError(t, c.Close())
	requireGoroutinesEnd(t, before)
}

func TestConnectBehindAFirewallKeepsNoGoroutineAfterItsDial(t *testing.T) {
	needFabric(t)
	needBypass(t)
	if !privateNetwork(t) || !isolate(t) {
		return
	}
	ln := testenv.Listen(t)
	addRule(t, ln, filterChain, "drop")
	before := steady(t).goroutines
	requireTimeout(t, dialWithin(stretch(300*time.Millisecond), testenv.Config(), ln.Addr().String()))
	requireGoroutinesEnd(t, before)
	requireNoAccept(t, ln)
}

// A silent server cannot be told from a paused one, so only the dial's own time ends the wait.
func TestDialToASilentPlainServerTimesOut(t *testing.T) {
	needTCPHandshake(t)
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), stretch(time.Second))
	defer cancel()
	addr := serve(t, plainListener(t), func(c net.Conn) {
		defer c.Close()
		_, _ = io.Copy(io.Discard, c) // The dialer may reset it.
	})
	_, err := (&fabricnet.Dialer{Config: testenv.Config()}).DialContext(ctx, "tcp", addr)
	requireTimeout(t, err)
}
