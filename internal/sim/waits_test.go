package sim_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/sim"
)

// These tests wait out the library's real time limits, which takes no time here.

// A pair is a client and a server, on machines of their own.
type pair struct {
	t              *testing.T
	world          *sim.World
	config         fabricnet.Config
	client, server *sim.Process
	listener       net.Listener
	opened         []io.Closer
}

func onBothProviders(t *testing.T, keepAlive time.Duration, test func(t *testing.T, p *pair)) {
	for _, provider := range []string{"verbs", "tcp"} {
		t.Run(provider, func(t *testing.T) { onProvider(t, provider, 1, keepAlive, test) })
	}
}

// onProvider runs test with a listener that is open, and then closes all.
func onProvider(t *testing.T, provider string, seed uint64, keepAlive time.Duration, test func(t *testing.T, p *pair)) {
	onNetwork(t, usualPhysics(provider), seed, fabricnet.Config{Providers: []string{provider}, KeepAlive: keepAlive}, test)
}

func usualPhysics(provider string) sim.Physics {
	return sim.Physics{
		Latency: 5 * time.Microsecond, Rate: 10_000, Pace: time.Microsecond, SocketBuffer: 256 << 10,
		Libfabric: ofi.Oldest, OneHost: provider == "shm",
	}
}

func onNetwork(t *testing.T, physics sim.Physics, seed uint64, config fabricnet.Config, test func(t *testing.T, p *pair)) {
	simulate(t, seed, physics, func(t *testing.T, w *sim.World) {
		p := &pair{
			t: t, world: w, config: config,
			client: w.Start(sim.Spec{Name: "client", Addr: machine(1), Procs: 2}),
			server: w.Start(sim.Spec{Name: "server", Addr: machine(2), Procs: 2}),
		}
		var err error
		p.listener, err = (&fabricnet.ListenConfig{Config: p.config}).Listen(p.server.Context(), "tcp", "192.0.2.2:80")
		require.NoError(t, err)
		defer func() {
			for _, c := range append(p.opened, p.listener) {
				_ = c.Close() // The test may have closed it.
			}
		}()
		test(t, p)
	})
}

func (p *pair) connect() (client, server net.Conn) {
	client, err := (&fabricnet.Dialer{Config: p.config}).DialContext(p.client.Context(), "tcp", serverAddr.String())
	require.NoError(p.t, err)
	server, err = p.listener.Accept()
	require.NoError(p.t, err)
	p.opened = append(p.opened, client, server)
	return client, server
}

func (p *pair) sleep(d time.Duration) { p.world.Sleep(0, d) }

func (p *pair) transfer(from, to net.Conn, size int) {
	p.t.Helper()
	written := inBackground(from, noise[:size])
	got := make([]byte, size)
	_, err := io.ReadFull(to, got)
	require.NoError(p.t, errors.Join(err, <-written))
	require.True(p.t, bytes.Equal(noise[:size], got))
}

func inBackground(c net.Conn, data []byte) <-chan error {
	written := make(chan error, 1)
	go func() {
		_, err := c.Write(data)
		written <- err
	}()
	return written
}

// plenty is more than any window takes.
var plenty = bytes.Repeat(noise[:noisePeriod], 8)

// fill writes until the connection takes no more, and returns the count.
func (p *pair) fill(c net.Conn) int {
	require.NoError(p.t, c.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	n, err := c.Write(plenty)
	require.ErrorIs(p.t, err, os.ErrDeadlineExceeded)
	require.NoError(p.t, c.SetWriteDeadline(time.Time{}))
	return n
}

func TestCachedEndpointExpiresByItself(t *testing.T) {
	const kept = 30 * time.Second // The endpoint's shard is then kept for as long again.
	onBothProviders(t, 0, func(t *testing.T, p *pair) {
		client, server := p.connect()
		p.transfer(client, server, 1<<20)
		require.NoError(t, errors.Join(client.Close(), server.Close()))

		p.sleep(kept - time.Second)
		require.Equal(t, 1, p.client.Endpoints(), "the endpoint was not kept")
		p.sleep(3 * time.Second)
		require.Zero(t, p.client.Endpoints())
		p.sleep(kept)
		require.Empty(t, p.client.Holdings())

		client, server = p.connect()
		p.transfer(client, server, 1000)
	})
}

func TestUnacknowledgedSendTimesOutWithoutKeepAlive(t *testing.T) {
	onBothProviders(t, -1, func(t *testing.T, p *pair) {
		idle, idleServer := p.connect()
		sending, _ := p.connect()
		p.sleep(time.Second)
		mendEthernet, mendFabric := p.world.Cut(p.server.Addr, sim.Ethernet), p.world.Cut(p.server.Addr, sim.Fabric)
		began := p.world.Now()
		require.NoError(t, <-inBackground(sending, noise[:1]))
		_, err := sending.Read(make([]byte, 1))
		assert.ErrorIs(t, err, syscall.ETIMEDOUT)
		assert.InDelta(t, 2*time.Minute, p.world.Now()-began, float64(10*time.Second))

		mendEthernet()
		mendFabric()
		p.transfer(idle, idleServer, 1000) // A connection that has sent nothing outlasts the cut.
	})
}

func TestKeepAliveSparesAPeerThatDoesNotRead(t *testing.T) {
	onBothProviders(t, 0, func(t *testing.T, p *pair) {
		client, server := p.connect()
		n := p.fill(client)
		written := inBackground(client, plenty[n:n+1<<20])
		p.sleep(10 * time.Minute)
		require.Empty(t, written)

		got := make([]byte, n+1<<20)
		_, err := io.ReadFull(server, got)
		require.NoError(t, errors.Join(err, <-written))
		assert.True(t, bytes.Equal(plenty[:len(got)], got))
	})
}

func TestFirstDialsDoNotSpendTheirTimeoutOnLoadingLibfabric(t *testing.T) {
	onProvider(t, "kernel", 1, 0, func(t *testing.T, p *pair) {
		slow := p.world.Start(sim.Spec{Name: "slow", Addr: machine(3), Procs: 2, LoadTime: time.Minute})
		for skips, list := range [][]string{{"kernel", "verbs"}, {"verbs", "kernel"}} {
			dialer := fabricnet.Dialer{Config: fabricnet.Config{Providers: list}, Timeout: 900 * time.Millisecond}
			c, err := dialer.DialContext(slow.Context(), "tcp", p.listener.Addr().String())
			require.NoError(t, err)
			require.NoError(t, c.Close())
			skipped := c.(*fabricnet.Conn).Info().Skipped
			require.Len(t, skipped, skips)
			for _, skip := range skipped {
				assert.Contains(t, skip.Reason, "still loading libfabric")
			}
		}
	})
}

func TestProviderThatWasAbsentIsFoundOnceItIsThere(t *testing.T) {
	onProvider(t, "verbs", 1, 0, func(t *testing.T, p *pair) {
		p.client.NoDevice = true
		_, err := (&fabricnet.ListenConfig{Config: p.config}).Listen(p.client.Context(), "tcp", "192.0.2.1:80")
		require.ErrorContains(t, err, "no RDMA device")
		_, err = (&fabricnet.Dialer{Config: p.config}).DialContext(p.client.Context(), "tcp", p.listener.Addr().String())
		require.ErrorContains(t, err, "no RDMA device")

		p.client.AddDevice()
		client, server := p.connect()
		p.transfer(client, server, 1000)
	})
}
