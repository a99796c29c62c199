//go:build linux

package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about connections that outlive their fabric.

var withGRPC = flag.Bool("grpc", false, "run a gRPC stream through the losses of a link too")

// A traffic is checksummed bytes that an echo server returns, without a pause.
type traffic struct {
	conn   *fabricnet.Conn
	echoed atomic.Int64
	stop   func() error
}

func startTraffic(t *testing.T, c *fabricnet.Conn) *traffic {
	tr := &traffic{conn: c}
	ctx, cancel := context.WithCancel(t.Context())
	piece := count(256*kib, 16*kib)
	done := background(func() error {
		var out, in flow
		for ctx.Err() == nil {
			if err := errors.Join(out.write(c, piece), in.read(c, piece)); err != nil {
				return err
			}
			tr.echoed.Add(1)
			time.Sleep(time.Millisecond) // The tests beside this one need the processors too.
		}
		return errors.Join(c.CloseWrite(), in.finish(c, out.done))
	})
	tr.stop = sync.OnceValue(func() error {
		cancel()
		return await(t, done, patience())
	})
	return tr
}

// requireMoves waits for a whole further round trip.
func (tr *traffic) requireMoves(t *testing.T, within time.Duration) {
	t.Helper()
	target := tr.echoed.Load() + 2
	eventually(t, within, func() error { return atMost("round trips to go", target-tr.echoed.Load(), 0) })
}

// requireOn waits until the connection is on a lane and, if one is named, a device.
func (tr *traffic) requireOn(t *testing.T, lane fabricnet.Lane, device string) {
	t.Helper()
	eventually(t, patience(), func() error {
		list := fabricnet.Connections()
		c := list[slices.IndexFunc(list, func(c fabricnet.ConnStatus) bool { return c.Local.String() == tr.conn.LocalAddr().String() })]
		if c.Lane != lane || device != "" && c.Info.Device != device {
			return fmt.Errorf("the connection is on the %s of %q", c.Lane, c.Info.Device)
		}
		return nil
	})
	tr.requireMoves(t, patience())
}

func sumOf(counts map[string]int64) (sum int64) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

func ownMetrics() fabricnet.ProviderMetrics {
	return fabricnet.ReadMetrics().Providers[testenv.Provider()]
}

// requireCounts waits for so many failovers and recoveries at least.
func requireCounts(t *testing.T, failovers, recoveries int64) {
	t.Helper()
	eventually(t, patience(), func() error {
		m := ownMetrics()
		return errors.Join(atMost("failovers to go", failovers-sumOf(m.Failovers), 0), atMost("recoveries to go", recoveries-sumOf(m.Recoveries), 0))
	})
}

func logged() (fabricnet.Config, *transcript) {
	cfg, book := testenv.Config(), new(transcript)
	cfg.Logger = slog.New(slog.NewTextHandler(book, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return cfg, book
}

func TestConnectionOutlivesTheProvidersSocketAndReturnsToIt(t *testing.T) {
	needTCPProvider(t)
	for name, action := range map[string]string{"drop": "drop", "reset": "reject with tcp reset"} {
		t.Run(name, func(t *testing.T) {
			if !privateNetwork(t) {
				return
			}
			cfg, book := logged()
			p := startPeer(t, script{})
			idle, tr := dialWith(t, cfg, p.addr), startTraffic(t, dialWith(t, cfg, p.addr))
			tr.requireOn(t, fabricnet.LaneFabric, "")

			run(t, "nft add table ip cut")
			run(t, "nft add chain ip cut in { type filter hook input priority 0 ; }")
			port := netip.MustParseAddrPort(p.addr).Port()
			run(t, "nft add rule ip cut in tcp dport %d tcp flags syn %s", port, action)
			testenv.EachSocket(t, p.addr, func(_, own int) { run(t, "nft add rule ip cut in tcp sport %d tcp dport %d %s", own, port, action) })
			tr.requireMoves(t, stretch(time.Second))
			requireCounts(t, 1, 0)
			before := fabricnet.ReadMetrics()
			tr.requireOn(t, fabricnet.LaneSocket, "")
			after := fabricnet.ReadMetrics()
			assert.Equal(t, before.Providers["tcp"].BytesWritten, after.Providers["tcp"].BytesWritten)
			assert.Equal(t, before.Providers["tcp"].BytesRead, after.Providers["tcp"].BytesRead)
			assert.Greater(t, after.Providers["kernel"].BytesRead, before.Providers["kernel"].BytesRead)
			require.Len(t, after.Lanes, 2)
			assert.Equal(t, fabricnet.LaneMetrics{
				Provider: "tcp", Lane: fabricnet.LaneSocket,
				BytesRead: after.Providers["kernel"].BytesRead, BytesWritten: after.Providers["kernel"].BytesWritten,
			}, after.Lanes[1])

			run(t, "nft delete table ip cut")
			requireCounts(t, 1, 1)
			tr.requireOn(t, fabricnet.LaneFabric, "")
			assert.Greater(t, ownMetrics().BytesRead, after.Providers["tcp"].BytesRead)
			require.NoError(t, errors.Join(tr.stop(), exchange(idle, kib)))
			eventually(t, patience(), func() error { // Each endpoint that has failed over logs that, its return, and nothing else.
				log, failovers := book.String(), int(sumOf(ownMetrics().Failovers))
				if strings.Count(log, "failed over to TCP") != failovers || strings.Count(log, "back on the fabric") != failovers || strings.Count(log, "\n") != 2*failovers {
					return fmt.Errorf("after %d failovers, the log has:\n%s", failovers, log)
				}
				return nil
			})
			if !testenv.Exclusive() {
				assert.Regexp(t, `^.*failed over to TCP.*\n.*back on the fabric.*\n$`, book.String())
			}
		})
	}
}

// Each endpoint backs off by itself, so many flap at once.
func TestAThousandFlapsLeakNothing(t *testing.T) {
	needTCPProvider(t)
	testenv.Once(t)
	t.Parallel()
	if !isolateWithOwnEndpoints(t) {
		return
	}
	checkLeaks(t)
	const flaps = 5
	p := startPeer(t, script{})
	conns := dialMany(t, p.addr, count(200, 20))
	var here, there int
	for i := range int64(flaps) {
		require.NoError(t, exchangeOnAll(conns, kib))
		require.Equal(t, len(conns), testenv.CutSockets(t, p.addr))
		require.NoError(t, exchangeOnAll(conns, 20*kib))
		requireCounts(t, (i+1)*int64(len(conns)), (i+1)*int64(len(conns)))
		if i == 0 {
			here, there = self.descriptors(t), p.descriptors(t)
		}
	}
	eventually(t, patience(), func() error {
		const shards = 50 // One more may have opened.
		return errors.Join(atMost("descriptors", self.descriptors(t), here+shards), atMost("the server's", p.descriptors(t), there+shards))
	})
}

// These are the two ends of the guest's second link.
const nearSpare, farSpare = "203.0.113.21", "203.0.113.22"

// addSecondLink is addDevice for two devices on one link. The rules force their traffic onto that, as on the first.
func addSecondLink(t *testing.T) {
	run(t, "ip link add veth2 up mtu 4200 address 02:00:00:00:00:03 type veth peer name veth3 mtu 4200 address 02:00:00:00:00:04")
	t.Cleanup(func() { run(t, "ip link delete veth2") })
	for _, command := range []string{
		"link set veth3 up", "address add NEAR/24 dev veth2 noprefixroute", "address add FAR/24 dev veth3",
		"neighbour add FAR dev veth2 lladdr 02:00:00:00:00:04", "neighbour add NEAR dev veth3 lladdr 02:00:00:00:00:03",
		"route add FAR dev veth2 src NEAR table 20",
		"rule add pref 2 from FAR to FAR lookup local", "rule add pref 20 iif lo to FAR lookup 20", "rule add pref 21 iif lo from FAR to NEAR lookup main",
	} {
		run(t, "ip %s", strings.NewReplacer("NEAR", nearSpare, "FAR", farSpare).Replace(command))
	}
	t.Cleanup(func() {
		for _, pref := range []int{2, 20, 21} {
			run(t, "ip rule delete pref %d", pref)
		}
	})
	for _, n := range []int{2, 3} {
		run(t, "rdma link add rdma%[1]d type %[2]s netdev veth%[1]d", n, os.Getenv("RDMA_DRIVER"))
	}
}

// cutRDMA leaves Soft-RoCE, which sends UDP, without a route.
func cutRDMA(t *testing.T) (mend func()) {
	run(t, "ip rule add pref 0 ipproto udp blackhole")
	return undo(t, func() { run(t, "ip rule delete pref 0") })
}

func cutLinks(t *testing.T, links ...string) (mend func()) {
	lose := func(percent int) {
		for _, link := range links {
			run(t, "tc qdisc replace dev %s root netem loss %d%%", link, percent)
		}
	}
	lose(100)
	return undo(t, func() { lose(0) })
}

// undo has f called once, at the end of the test if not before.
func undo(t *testing.T, f func()) func() {
	once := sync.OnceFunc(f)
	t.Cleanup(once)
	return once
}

func changeMAC(t *testing.T, to string) {
	run(t, "ip link set veth1 address %s", to)
	run(t, "ip neighbour replace %s dev veth0 lladdr %s", os.Getenv("RDMA_PEER_ADDR"), to)
}

// onTwoLinks is isolate in a guest with two links, whose adapters give up.
func onTwoLinks(t *testing.T) bool {
	needVerbsBesideTCP(t)
	if !isChild(t) {
		addSecondLink(t)
	}
	return isolate(t, withEnv("LD_PRELOAD="+built(t, "giveup.so")))
}

// built returns the path of a file that make test-binaries has put beside this program.
func built(t *testing.T, name string) string {
	program, err := os.Executable()
	require.NoError(t, err)
	path := program[:strings.LastIndex(program, "/")+1] + name
	if _, err := os.Stat(path); err != nil {
		testenv.Missing(t, "%v", err)
	}
	return path
}

// startWildcardPeer returns an echo server that is dialed across the guest's first link.
func startWildcardPeer(t *testing.T) *peer {
	p := startPeer(t, script{Addr: ":0"})
	_, port, err := net.SplitHostPort(p.addr)
	require.NoError(t, err)
	p.addr = net.JoinHostPort(os.Getenv("RDMA_PEER_ADDR"), port)
	return p
}

// startGRPCStream returns what checks that a stream across the first link still moves, in a program of examples/grpc.
func startGRPCStream(t *testing.T) (requireMoves func()) {
	if !*withGRPC {
		return func() {}
	}
	p := launchPeer(t, func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = built(t, "grpc.test"), []string{"grpc.test", "-test.run=TestStreamGoesOn", "-dial=" + os.Getenv("RDMA_PEER_ADDR")}
	})
	requireMoves = func() {
		_, err := io.WriteString(p.stdin, "\n")
		require.NoError(t, err)
		require.Equal(t, "moving on verbs", p.readLine(t))
	}
	requireMoves()
	return requireMoves
}

func TestConnectionsOutliveEachLossOfALink(t *testing.T) {
	if !onTwoLinks(t) {
		return
	}
	cfg, book := logged()
	defer func() { t.Log(book) }()
	p, grpcMoves := startWildcardPeer(t), startGRPCStream(t)
	tr := startTraffic(t, dialWith(t, cfg, p.addr))
	home := tr.conn.Info().Device

	t.Log("RDMA alone is lost")
	mend := cutRDMA(t)
	tr.requireMoves(t, stretch(time.Second))
	requireCounts(t, 1, 0)
	tr.requireOn(t, fabricnet.LaneSocket, "")
	grpcMoves()
	mend()
	tr.requireOn(t, fabricnet.LaneFabric, home)

	t.Log("everything is lost for a while")
	mend = cutLinks(t, "veth0", "veth1", "veth2", "veth3")
	time.Sleep(3 * time.Second)
	mend()
	tr.requireOn(t, fabricnet.LaneFabric, home)
	grpcMoves()

	t.Log("a MAC address changes")
	failovers := sumOf(ownMetrics().Failovers)
	changeMAC(t, "02:00:00:00:00:12")
	defer changeMAC(t, "02:00:00:00:00:02")
	tr.requireMoves(t, stretch(time.Second))
	requireCounts(t, failovers, failovers)
	tr.requireOn(t, fabricnet.LaneFabric, home)
	grpcMoves()

	t.Log("the link stays dead")
	cutLinks(t, "veth0", "veth1")
	tr.requireMoves(t, patience())
	tr.requireOn(t, fabricnet.LaneFabric, "")
	assert.Contains(t, []string{"rdma2", "rdma3"}, tr.conn.Info().Device)
	grpcMoves()
	if !testenv.Exclusive() { // Only a session knows the listener's other addresses.
		fresh := dialWith(t, cfg, p.addr)
		assert.Equal(t, p.addr, fresh.RemoteAddr().String())
		require.NoError(t, exchange(fresh, 100*kib))
	}
	require.NoError(t, tr.stop())
}

func TestBusySessionUsesBothLinks(t *testing.T) {
	needSharing(t)
	if !onTwoLinks(t) {
		return
	}
	p := startWildcardPeer(t)
	eventually(t, patience(), func() error {
		c := dial(t, p.addr)
		require.Equal(t, p.addr, c.RemoteAddr().String())
		require.NoError(t, exchange(c, 100*kib))
		if !slices.ContainsFunc(fabricnet.ReadMetrics().Lanes, func(l fabricnet.LaneMetrics) bool {
			return l.Lane == fabricnet.LaneFabric && (l.Device == "rdma2" || l.Device == "rdma3")
		}) {
			return errors.New("the second link has carried nothing")
		}
		return nil
	})
}

// An adapter takes a cut link for a failure even if only a probe was on its way, and libfabric hides a disconnect after a new MAC address.
func TestIdleConnectionOutlivesAnAdapterThatGivesUpAndSeesItsPeerDie(t *testing.T) {
	needVerbsBesideTCP(t)
	if !isolate(t, withEnv("LD_PRELOAD="+built(t, "giveup.so"))) {
		return
	}
	far := startFarPeer(t, script{})
	cfg, book := logged()
	defer func() { t.Log(book) }()
	c := dialWith(t, cfg, far.addr)
	require.NoError(t, c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 100}))
	far.cut()
	requireCounts(t, 1, 0)
	assert.Equal(t, map[string]int64{"adapter": 1}, ownMetrics().Failovers)
	far.mend()
	requireCounts(t, 1, 1)
	require.NoError(t, exchange(c, kib))

	changeMAC(t, "02:00:00:00:00:12")
	defer changeMAC(t, "02:00:00:00:00:02")
	far.kill(t)
	err := await(t, background(func() error { return new(flow).drain(c) }), stretch(time.Second))
	require.True(t, errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET), err)
}

func TestAdapterThatComesUpLateIsUsed(t *testing.T) {
	const lateHost = "203.0.113.3"
	if !isolateBeforeAdapter(t, "later") {
		return
	}
	if verbs := testenv.Fabric(t); verbs.Library().Version().Before(verbs.Spec.RescanFrom) {
		t.Skip("this libfabric lists adapters only once")
	}
	cfg := fabricThenKernel()
	cfg.Device = "later"
	ln := listenAt(t, cfg, ":0")
	serve(t, ln, echo)
	require.Equal(t, []string{"kernel"}, ln.Info().Providers)
	bringUp(t, "later", lateHost)
	eventually(t, patience(), func() error { return atMost("providers to go", 2-len(ln.Info().Providers), 0) })
	c := dial(t, portAt(lateHost, ln))
	require.Equal(t, "later", c.Info().Device)
	require.NoError(t, exchange(c, kib))
}
