package sim_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/sim"
)

// These tests are about connections that outlive their fabric.

// withSpares is onNetwork for two machines with two adapters each, which give up as hardware does, and a wildcard listener.
func withSpares(t *testing.T, seed uint64, config fabricnet.Config, test func(t *testing.T, p *pair)) {
	physics := usualPhysics("verbs")
	physics.RetryLimit = 4 * time.Second
	onNetwork(t, physics, seed, config, func(t *testing.T, p *pair) {
		require.NoError(t, p.listener.Close())
		p.client = p.world.Start(sim.Spec{Name: "client2", Addr: machine(1), Spare: spareOf(machine(1)), Procs: 2})
		p.server = p.world.Start(sim.Spec{Name: "server2", Addr: machine(2), Spare: spareOf(machine(2)), Procs: 2})
		p.listenOn(":80")
		test(t, p)
	})
}

func (p *pair) listenOn(address string) {
	var err error
	p.listener, err = (&fabricnet.ListenConfig{Config: p.config}).Listen(p.server.Context(), "tcp", address)
	require.NoError(p.t, err)
	p.opened = append(p.opened, p.listener)
}

// cutLink cuts both cables of one adapter.
func (p *pair) cutLink(ip netip.Addr) (mend func()) {
	mendEthernet, mendFabric := p.world.Cut(ip, sim.Ethernet), p.world.Cut(ip, sim.Fabric)
	return func() {
		mendEthernet()
		mendFabric()
	}
}

func deviceOf(c net.Conn) string { return c.(*fabricnet.Conn).Info().Device }

func (p *pair) socketBytes() int64 {
	name := p.config.Providers[0]
	return p.count(progress.SocketBytesWritten) + p.server.Host.Shards.ReadCounters()[name][progress.SocketBytesWritten]
}

// requireOnFabric moves bytes both ways, and fails if any goes by TCP.
func (p *pair) requireOnFabric(client, server net.Conn) {
	p.t.Helper()
	before := p.socketBytes()
	p.transfer(client, server, 100*kib)
	p.transfer(server, client, 100*kib)
	require.Equal(p.t, before, p.socketBytes(), "bytes by TCP")
}

func (p *pair) timed(f func()) time.Duration {
	began := p.world.Now()
	f()
	return p.world.Now() - began
}

// converse has both ends write at once and finish, and checks all that arrives.
func converse(client, server net.Conn, size int) <-chan error {
	talk := func(c net.Conn) <-chan error {
		done := make(chan error, 1)
		go func() {
			written := make(chan error, 1)
			go func() {
				_, first := c.Write(noise[:100])
				_, rest := c.Write(noise[100:size])
				written <- errors.Join(first, rest, c.(*fabricnet.Conn).CloseWrite())
			}()
			got, err := io.ReadAll(c)
			if err == nil && !bytes.Equal(got, noise[:size]) {
				err = fmt.Errorf("%d bytes have come, which are not the %d that were written", len(got), size)
			}
			done <- errors.Join(err, <-written, c.Close())
		}()
		return done
	}
	a, b, both := talk(client), talk(server), make(chan error, 1)
	go func() { both <- errors.Join(<-a, <-b) }()
	return both
}

// A harm is one way to lose a fabric.
type harm struct {
	name, provider string
	do             func(p *pair, link netip.Addr) (end func())
}

var harms = []harm{
	{"the client's adapter is reset", "verbs", once(func(p *pair) { p.client.BreakEndpoints() })},
	{"the server's adapter is reset", "verbs", once(func(p *pair) { p.server.BreakEndpoints() })},
	{"the client's queue fails", "verbs", once(func(p *pair) { p.client.BreakQueue() })},
	{"the server's queue fails", "verbs", once(func(p *pair) { p.server.BreakQueue() })},
	{"RDMA is cut", "verbs", func(p *pair, link netip.Addr) func() { return p.world.Cut(link, sim.Fabric) }},
	{"the link dies", "verbs", (*pair).cutLink},
	{"the provider's socket fails", "tcp", once(func(p *pair) { p.server.BreakEndpoints() })},
}

func once(f func(*pair)) func(*pair, netip.Addr) func() {
	return func(p *pair, _ netip.Addr) func() {
		f(p)
		return func() {}
	}
}

// atEachStep runs test for each harm and each number of steps, until it reports that the harm came too late to matter.
func atEachStep(t *testing.T, exclusive bool, test func(t *testing.T, p *pair, h harm, steps int) (late bool)) {
	for _, h := range harms {
		t.Run(h.name, func(t *testing.T) {
			config := fabricnet.Config{Providers: []string{h.provider}, Exclusive: exclusive}
			for steps, late := 1, false; !late && !t.Failed(); steps++ {
				withSpares(t, uint64(steps), config, func(t *testing.T, p *pair) {
					if late = test(t, p, h, steps); t.Failed() {
						t.Logf("after %d steps", steps)
					}
				})
			}
		})
	}
}

func TestLaneBreaksAtAnyStepOfATransferAndItsClose(t *testing.T) {
	for _, exclusive := range []bool{false, true} {
		atEachStep(t, exclusive, func(t *testing.T, p *pair, h harm, steps int) (late bool) {
			client, server := p.connect()
			done := converse(client, server, 20*kib)
			p.world.SleepSteps(0, steps, time.Second)
			late = len(done) > 0
			defer h.do(p, p.server.Addr)()
			assert.Less(t, p.timed(func() { assert.NoError(t, <-done) }), 3*time.Second)
			return late
		})
	}
}

// A dial learns of other links only once it is in, so a cut is mended.
func TestLaneBreaksAtAnyStepOfADial(t *testing.T) {
	atEachStep(t, false, func(t *testing.T, p *pair, h harm, steps int) (late bool) {
		dialed := make(chan error, 1)
		var client net.Conn
		go func() {
			c, err := p.dial()
			client = c
			dialed <- err
		}()
		p.world.SleepSteps(0, steps, time.Second)
		late = len(dialed) > 0
		end := h.do(p, p.server.Addr)
		p.sleep(3 * time.Second)
		end()
		if err := <-dialed; err != nil {
			// An adapter that drops a handshake fails the dial at once, and the next provider would take it.
			require.False(t, os.IsTimeout(err), err)
			require.NotEqual(t, "the client's queue fails", h.name)
			client, err = p.dial()
			require.NoError(t, err)
		}
		server, err := p.listener.Accept()
		require.NoError(t, err)
		assert.NoError(t, <-converse(client, server, 20*kib))
		return late
	})
}

// failOver breaks the fabric under writes both ways, and returns after so many steps of the move to another lane.
func (p *pair) failOver(client, server net.Conn, steps int) (late bool, stop func() (sent [2]int)) {
	stopped, counts := make(chan struct{}), [2]chan int{make(chan int, 1), make(chan int, 1)}
	p.client.BreakEndpoints()
	for p.sleep(time.Millisecond); p.client.Endpoints() == 0; { // That lasts until the dialer begins to connect.
		p.world.SleepSteps(0, 1, time.Second)
	}
	for i, c := range []net.Conn{client, server} {
		go func() {
			process, n := []*sim.Process{p.client, p.server}[i], 0
			defer func() { counts[i] <- n }()
			for range 12 {
				if _, err := c.Write(noise[n:][:1000]); err != nil || process.Dead() {
					return
				}
				n += 1000
				select {
				case <-stopped:
					return
				default:
					process.Sleep(uint64(i+1), 12*time.Microsecond)
				}
			}
		}()
	}
	p.world.SleepSteps(0, steps, time.Second)
	return len(p.client.Host.Registry.Recoveries.ByProvider()) > 0, func() [2]int {
		close(stopped)
		return [2]int{<-counts[0], <-counts[1]}
	}
}

func TestLaneBreaksAtAnyStepOfAFailover(t *testing.T) {
	atEachStep(t, false, func(t *testing.T, p *pair, h harm, steps int) bool {
		client, server := p.connect()
		late, stop := p.failOver(client, server, steps)
		defer h.do(p, p.server.Spare)()
		sent := stop()
		for i, c := range []net.Conn{server, client} {
			got := make([]byte, sent[i])
			_, err := io.ReadFull(c, got)
			require.NoError(t, err)
			require.True(t, bytes.HasPrefix(noise, got))
		}
		for range 5 { // A fabric that is merely silent is found out only in use, and a handshake on it times out.
			p.transfer(client, server, 100)
			p.sleep(3 * time.Second)
		}
		p.requireOnFabric(client, server)
		return late
	})
}

func TestKillAtAnyStepOfAFailoverLosesNothing(t *testing.T) {
	for i, name := range []string{"client", "server"} {
		for steps, late := 1, false; !late && !t.Failed(); steps++ {
			withSpares(t, uint64(steps), onlyVerbs, func(t *testing.T, p *pair) {
				client, server := p.connect()
				var stop func() [2]int
				late, stop = p.failOver(client, server, steps)
				[]*sim.Process{p.client, p.server}[i].Kill()
				sent := stop()
				got, err := io.ReadAll([]net.Conn{server, client}[i])
				why := fmt.Sprintf("%d bytes and %v, when the %s had written %d and was killed after %d steps", len(got), err, name, sent[i], steps)
				require.True(t, err == nil || errors.Is(err, syscall.ECONNRESET), why)
				require.True(t, bytes.HasPrefix(noise, got) && len(got) >= sent[i], why)
			})
		}
	}
}

func TestDataMovesAtOnceWithoutRDMAAndReturnsToIt(t *testing.T) {
	for _, retries := range []time.Duration{0, 4 * time.Second} {
		physics := usualPhysics("verbs")
		physics.RetryLimit = retries
		onNetwork(t, physics, 1, onlyVerbs, func(t *testing.T, p *pair) {
			clients, servers := p.connectMany(2)
			bulk := func() time.Duration { return p.timed(func() { p.transfer(clients[0], servers[0], 2*mib) }) }
			bulk()
			before := bulk()
			mend := p.world.Cut(p.server.Addr, sim.Fabric)
			for range 60 {
				assert.Less(t, bulk(), prompt)
				p.transfer(servers[0], clients[0], 100)
				p.sleep(time.Second)
			}
			assert.LessOrEqual(t, p.count(progress.FabricBytesWritten), int64(4*mib), "bytes that count as RDMA's")
			mend()
			p.sleep(25 * time.Second)
			p.requireOnFabric(clients[1], servers[1])
			bulk()
			assert.InEpsilon(t, before, bulk(), 0.2)
			for _, process := range []*sim.Process{p.client, p.server} {
				registry := process.Host.Registry
				assert.EqualValues(t, 1, registry.Failovers.ByProvider()["verbs"])
				assert.Equal(t, registry.Failovers.ByCause(""), registry.Recoveries.ByCause(""))
			}
		})
	}
}

func TestAThousandFlapsInTurnLeakNothing(t *testing.T) {
	withSpares(t, 1, onlyVerbs, func(t *testing.T, p *pair) {
		client, server := p.connect()
		p.sleep(time.Minute)
		held := len(p.client.Holdings()) + len(p.server.Holdings())
		for i := range 1000 {
			[]*sim.Process{p.client, p.server}[i%2].BreakEndpoints()
			p.transfer(client, server, 1000)
			p.sleep(11 * time.Second)
		}
		p.sleep(time.Minute)
		assert.EqualValues(t, 1000, p.client.Host.Registry.Recoveries.ByProvider()["verbs"])
		assert.Equal(t, held, len(p.client.Holdings())+len(p.server.Holdings()))
		p.requireOnFabric(client, server)
	})
}

func TestLinkThatFlapsFastCausesNoStorm(t *testing.T) {
	onProvider(t, "verbs", 1, 0, func(t *testing.T, p *pair) {
		client, server := p.connect()
		for range 6000 {
			p.server.BreakEndpoints()
			p.sleep(10 * time.Millisecond)
		}
		assert.Less(t, p.client.Host.Registry.Recoveries.ByProvider()["verbs"], int64(25), "reconnects in a minute")
		p.sleep(11 * time.Second)
		p.requireOnFabric(client, server)
	})
}

func TestBusySessionUsesEveryPairOfAdapters(t *testing.T) {
	withSpares(t, 1, onlyVerbs, func(t *testing.T, p *pair) {
		clients, servers := p.connectMany(8)
		devices, ports := map[string]int{}, map[string]bool{}
		for i, c := range clients {
			devices[deviceOf(c)+" to "+deviceOf(servers[i])]++
			ports[c.LocalAddr().String()] = true
			assert.Equal(t, serverAddr.String(), c.RemoteAddr().String())
			assert.Equal(t, serverAddr.String(), servers[i].LocalAddr().String())
			assert.Equal(t, c.LocalAddr().String(), servers[i].RemoteAddr().String())
			assert.Equal(t, p.client.Addr, c.LocalAddr().(*net.TCPAddr).AddrPort().Addr())
			p.requireOnFabric(c, servers[i])
		}
		assert.Equal(t, map[string]int{"sim0 to sim0": 4, "sim1 to sim1": 4}, devices)
		assert.Len(t, ports, 8)
	})
}

func TestConnectionsKeepToOneAdapterWhereThatIsAskedFor(t *testing.T) {
	for name, restrict := range map[string]func(*pair, *fabricnet.Dialer){
		"Device":    func(_ *pair, d *fabricnet.Dialer) { d.Device = "sim0" },
		"LocalAddr": func(p *pair, d *fabricnet.Dialer) { d.LocalAddr = &net.TCPAddr{IP: p.client.Addr.AsSlice()} },
		"a listener's Device": func(p *pair, _ *fabricnet.Dialer) {
			require.NoError(t, p.listener.Close())
			p.config.Device = "sim0"
			p.listenOn(":80")
		},
		"a listener's address": func(p *pair, _ *fabricnet.Dialer) {
			require.NoError(t, p.listener.Close())
			p.listenOn(serverAddr.String())
		},
		"a firewall": func(p *pair, _ *fabricnet.Dialer) {
			p.world.SetRule(netip.AddrPortFrom(p.server.Spare, serverPort), sim.Rule{Drop: true})
		},
	} {
		withSpares(t, 1, onlyVerbs, func(t *testing.T, p *pair) {
			dialer := fabricnet.Dialer{Config: p.config}
			restrict(p, &dialer)
			for range 8 {
				c, err := dialer.DialContext(p.client.Context(), "tcp", serverAddr.String())
				require.NoError(t, err)
				p.opened = append(p.opened, c)
				assert.Equal(t, "sim0", deviceOf(c), name)
				p.sleep(time.Second)
			}
			defer p.cutLink(p.server.Addr)()
			_, err := p.opened[len(p.opened)-1].(net.Conn).Read(make([]byte, 1))
			assert.ErrorIs(t, err, syscall.ETIMEDOUT, name)
		})
	}
}

func TestConnectionsMoveOffADeadLinkAndReturn(t *testing.T) {
	withSpares(t, 1, onlyVerbs, func(t *testing.T, p *pair) {
		client, server := p.connect()
		p.transfer(client, server, mib)
		mend := p.cutLink(p.server.Addr)
		assert.Less(t, p.timed(func() { p.transfer(server, client, 2*mib) }), 2*time.Second)
		assert.Equal(t, []string{"sim1", "sim1"}, []string{deviceOf(client), deviceOf(server)})
		assert.Equal(t, map[string]int64{"link": 1}, p.client.Host.Registry.Failovers.ByCause(""))
		assert.Equal(t, map[string]int64{"peer": 1}, p.server.Host.Registry.Failovers.ByCause(""))
		assert.Less(t, p.timed(func() { p.connectMany(10) }), prompt)
		p.sleep(10 * time.Minute)
		p.requireOnFabric(client, server)

		mend()
		p.sleep(25 * time.Second)
		assert.Equal(t, "sim0", deviceOf(client))
		p.requireOnFabric(client, server)
		assert.EqualValues(t, 1, p.client.Host.Registry.Failovers.ByProvider()["verbs"])
	})
}

func TestDeadLinkThatLooksLikeAnExitIsLeftToo(t *testing.T) {
	withSpares(t, 1, onlyVerbs, func(t *testing.T, p *pair) {
		client, server := p.connect()
		defer p.cutLink(p.client.Addr)()
		p.client.DisconnectEndpoints()
		assert.Less(t, p.timed(func() { p.transfer(client, server, kib) }), 2*time.Second)
	})
}

func TestLinkThatStaysDeadDoesNotDelayTheNextRecovery(t *testing.T) {
	withSpares(t, 1, onlyVerbs, func(t *testing.T, p *pair) {
		client, server := p.connect()
		defer p.cutLink(p.server.Addr)()
		p.transfer(client, server, kib)
		for range 10 {
			p.sleep(time.Minute + time.Second)
			p.client.BreakEndpoints()
			p.sleep(1500 * time.Millisecond) // The dead link is tried first.
			p.requireOnFabric(client, server)
		}
	})
}

func TestDialOnAnIdleEndpointWhoseLinkHasDiedTakesAnother(t *testing.T) {
	withSpares(t, 1, onlyVerbs, func(t *testing.T, p *pair) {
		client, server := p.connect()
		require.NoError(t, <-converse(client, server, kib))
		p.sleep(5 * time.Second)
		defer p.cutLink(p.client.Addr)()
		assert.Less(t, p.timed(func() { client, server = p.connect() }), 300*time.Millisecond)
		assert.Equal(t, serverAddr.String(), client.RemoteAddr().String())
		assert.Equal(t, client.LocalAddr(), server.RemoteAddr())
		p.requireOnFabric(client, server)
	})
}

func TestWithNoPathLeftConnectionsWaitAsLongAsTCP(t *testing.T) {
	withSpares(t, 1, onlyVerbs, func(t *testing.T, p *pair) {
		client, server := p.connect()
		defer p.cutLink(p.server.Addr)()
		mend := p.cutLink(p.server.Spare)
		p.sleep(2 * time.Minute)
		mend()
		p.transfer(client, server, kib)

		defer p.cutLink(p.server.Spare)()
		waited := p.timed(func() {
			_, err := client.Read(make([]byte, 1))
			assert.ErrorIs(t, err, syscall.ETIMEDOUT)
		})
		assert.InDelta(t, 155, waited.Seconds(), 6)
	})
}

func TestPausedPeerCausesNoFailover(t *testing.T) {
	withSpares(t, 1, onlyVerbs, func(t *testing.T, p *pair) {
		client, server := p.connect()
		for _, pause := range []time.Duration{10 * time.Millisecond, 2 * time.Second, time.Hour} {
			resume := p.server.Pause()
			written := inBackground(client, noise[:mib])
			p.sleep(pause)
			resume()
			_, err := io.ReadFull(server, make([]byte, mib))
			require.NoError(t, errors.Join(err, <-written))
		}
		assert.Empty(t, p.client.Host.Registry.Failovers.ByProvider())
	})
}

// Private addresses are often the same on many hosts.
func TestAnotherListenerAtASpareAddressGetsNothing(t *testing.T) {
	withSpares(t, 1, onlyVerbs, func(t *testing.T, p *pair) {
		client, server := p.connect()
		require.NoError(t, p.listener.Close())
		p.server = p.world.Start(sim.Spec{Name: "stranger", Addr: p.server.Spare, Procs: 2})
		p.listenOn(":80")

		mend := p.cutLink(machine(2))
		written := inBackground(client, noise[:kib])
		p.sleep(time.Minute)
		assert.NotZero(t, p.server.Host.Registry.Refusals.ByProvider()["verbs"])
		assert.Zero(t, p.server.Endpoints())
		mend()
		_, err := io.ReadFull(server, make([]byte, kib))
		require.NoError(t, errors.Join(err, <-written))
	})
}

func TestListenerServesAnAdapterThatComesUpLate(t *testing.T) {
	onNetwork(t, usualPhysics("verbs"), 1, fabricnet.Config{Providers: []string{"verbs", "kernel"}}, func(t *testing.T, p *pair) {
		require.NoError(t, p.listener.Close())
		p.server = p.world.Start(sim.Spec{Name: "early", Addr: machine(2), Procs: 2, NoDevice: true})
		p.listenOn(":80")
		p.sleep(time.Hour)
		info := p.listener.(*fabricnet.Listener).Info
		require.Equal(t, []string{"kernel"}, info().Providers)
		require.Contains(t, info().Skipped[0].Reason, "no RDMA device")

		p.server.AddDevice()
		p.sleep(3 * time.Second)
		require.Equal(t, fabricnet.ListenerInfo{Providers: []string{"kernel", "verbs"}}, info())
		client, _ := p.connect()
		assert.Equal(t, "sim0", deviceOf(client))
	})
}
