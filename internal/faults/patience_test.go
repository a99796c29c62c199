//go:build linux

package faults

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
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

// A cluster IP is translated for TCP alone, so what RDMA sends there is lost.
func TestClusterIPDelaysOneDialAndKeepsNoGoroutine(t *testing.T) {
	needGuest(t)
	cfg := mixedFleet(t)
	if !isolate(t) {
		return
	}
	const clusterIP, gateway = "10.96.0.7", "198.51.100.99"
	server := startPeer(t, script{Config: cfg, Role: introducing})
	warm, err := (&fabricnet.Dialer{Config: cfg, FallbackDelay: -1}).Dial("tcp", server.addr) // That loads libfabric.
	require.NoError(t, errors.Join(err, warm.Close()))

	rules := filepath.Join(t.TempDir(), "rules")
	require.NoError(t, os.WriteFile(rules, []byte("table ip cluster {\nchain rules {\n"+natChain+
		"\nip daddr "+clusterIP+" tcp dport 80 dnat to "+server.addr+"\n}\n}\n"), 0o600))
	run(t, "nft --file %s", rules)
	defer run(t, "nft delete table ip cluster")
	run(t, "ip neighbour add %s lladdr 02:00:00:00:00:99 dev veth0", gateway)
	defer run(t, "ip neighbour delete %s dev veth0", gateway)
	run(t, "ip route add %s via %s dev veth0 onlink src %s", clusterIP, gateway, testenv.Host())
	defer run(t, "ip route delete %s", clusterIP)

	before := steady(t).goroutines
	for i, reason := range []string{"^no answer within 300ms", "^passed over", "^passed over"} {
		c, err := (&fabricnet.Dialer{Config: cfg}).Dial("tcp", clusterIP+":80")
		require.NoError(t, err)
		requireFellBack(t, c, reason)
		assert.EqualValues(t, i+2, introduced(t, c).Serial)
		require.NoError(t, c.Close())
		eventually(t, stretch(400*time.Millisecond), func() error { return atMost("goroutines", runtime.NumGoroutine(), before) })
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
	eventually(t, stretch(400*time.Millisecond), func() error { return atMost("goroutines", runtime.NumGoroutine(), before) })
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
	eventually(t, stretch(400*time.Millisecond), func() error { return atMost("goroutines", runtime.NumGoroutine(), before) })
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
