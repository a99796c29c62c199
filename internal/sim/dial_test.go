package sim_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/sim"
)

// These tests are about dials that have to come out as on TCP.

var verbsThenKernel = fabricnet.Config{Providers: []string{"verbs", "kernel"}}

func providerOf(c net.Conn) string { return c.(*fabricnet.Conn).Info().Provider }

// timedDial returns the provider that a dial has taken, and its time. Its connection stays open.
func (p *pair) timedDial(t *testing.T) (provider string, took time.Duration) {
	took = p.timed(func() {
		c, err := p.dial()
		require.NoError(t, err)
		provider, p.opened = providerOf(c), append(p.opened, c)
	})
	return provider, took
}

// requireReturnsToVerbs makes a dial that looks at the fabric again, and one that takes it.
func (p *pair) requireReturnsToVerbs(t *testing.T) {
	p.timedDial(t)
	p.sleep(time.Second)
	provider, _ := p.timedDial(t)
	require.Equal(t, "verbs", provider)
}

func TestDialWaitsForAPausedListenerAsLongAsTCP(t *testing.T) {
	onBothProviders(t, 0, func(t *testing.T, p *pair) {
		for range 2 { // The second dial finds an endpoint.
			resume := p.server.Pause()
			go func() {
				p.sleep(13 * time.Second)
				resume()
			}()
			client, server := p.connect()
			p.transfer(client, server, kib)
		}
		defer p.server.Pause()()
		assert.InDelta(t, 132, p.timed(func() {
			_, err := p.dial()
			assert.ErrorIs(t, err, syscall.ETIMEDOUT)
			assert.ErrorContains(t, err, "is a fabricnet listener with this provider there?")
		}).Seconds(), 6)
	})
}

func TestAddressThatRDMACannotReachCostsOneDialAndIsUsedOnceItCan(t *testing.T) {
	for _, exclusive := range []bool{false, true} {
		config := verbsThenKernel
		config.Exclusive = exclusive
		onNetwork(t, usualPhysics("verbs"), 1, config, func(t *testing.T, p *pair) {
			visit := func() (provider string, took time.Duration) { // The program keeps no connection.
				took = p.timed(func() {
					client, server := p.connect()
					provider = providerOf(client)
					require.NoError(t, errors.Join(client.Close(), server.Close()))
				})
				return provider, took
			}
			mend := p.world.Cut(p.server.Addr, sim.Fabric)
			_, took := visit()
			assert.InDelta(t, 300, took.Milliseconds(), 1)
			for pause := time.Millisecond; pause < 2*time.Hour; pause *= 2 {
				p.sleep(pause)
				provider, took := visit()
				assert.Equal(t, "kernel", provider)
				assert.Less(t, took, time.Millisecond)
			}
			mend()
			p.sleep(time.Minute)
			p.requireReturnsToVerbs(t)
		})
	}
}

func TestPausedServerThatHasAnEndpointCostsOneDialToo(t *testing.T) {
	for _, timeout := range []time.Duration{0, time.Second, 2 * time.Second} {
		onNetwork(t, usualPhysics("verbs"), 1, verbsThenKernel, func(t *testing.T, p *pair) {
			p.connect()
			defer p.server.Pause()()
			for _, want := range []int64{300, 0} {
				assert.InDelta(t, want, p.timed(func() {
					c, err := (&fabricnet.Dialer{Config: p.config, Timeout: timeout}).DialContext(p.client.Context(), "tcp", serverAddr.String())
					require.NoError(t, err)
					p.opened = append(p.opened, c)
				}).Milliseconds(), 1, timeout)
			}
		})
	}
}

// With eight Ps, the session has several endpoints, or is connecting another as the server falls silent.
func TestPausedServerCostsOneDialWhateverTheNumberOfEndpoints(t *testing.T) {
	for before := 1; before <= 5; before++ {
		onNetwork(t, usualPhysics("verbs"), 1, verbsThenKernel, func(t *testing.T, p *pair) {
			p.client = p.world.Start(sim.Spec{Name: "large client", Addr: machine(3), Procs: 8})
			for range before {
				p.connect()
			}
			resume := p.server.Pause()
			for _, want := range []int64{300, 0, 0, 0, 0, 0, 0} {
				_, took := p.timedDial(t)
				assert.InDelta(t, want, took.Milliseconds(), 1, "after %d connections", before)
				p.sleep(300 * time.Millisecond)
			}
			resume()
			p.sleep(time.Second)
			p.requireReturnsToVerbs(t)
		})
	}
}

func TestPausedServerCostsOneDialOfAProgramThatKeepsNoConnection(t *testing.T) {
	onNetwork(t, usualPhysics("verbs"), 1, verbsThenKernel, func(t *testing.T, p *pair) {
		client, server := p.connect()
		require.NoError(t, errors.Join(client.Close(), server.Close()))
		defer p.server.Pause()()
		for _, want := range []int64{300, 0, 0, 0} {
			assert.InDelta(t, want, p.timed(func() {
				c, err := p.dial()
				require.NoError(t, errors.Join(err, c.Close()))
			}).Milliseconds(), 1)
			p.sleep(time.Second)
		}
	})
}

func TestPublicAddressBehindAGatewayCostsNothing(t *testing.T) {
	onNetwork(t, usualPhysics("verbs"), 1, verbsThenKernel, func(t *testing.T, p *pair) {
		require.NoError(t, p.listener.Close())
		for far, want := range map[string]string{"203.0.113.7": "kernel", "10.1.2.3": "verbs"} {
			p.server = p.world.Start(sim.Spec{Name: far, Addr: netip.MustParseAddr(far), Procs: 2})
			p.listenOn(":80")
			assert.Less(t, p.timed(func() {
				c, err := (&fabricnet.Dialer{Config: p.config}).DialContext(p.client.Context(), "tcp", far+":80")
				require.NoError(t, err)
				p.opened = append(p.opened, c)
				assert.Equal(t, want, providerOf(c))
			}), time.Millisecond)
		}
	})
}

func TestFullBacklogMakesADialWait(t *testing.T) {
	onNetwork(t, usualPhysics("verbs"), 1, verbsThenKernel, func(t *testing.T, p *pair) {
		require.NoError(t, p.listener.Close())
		ln, err := (&fabricnet.ListenConfig{Config: p.config, Backlog: 1}).Listen(p.server.Context(), "tcp", ":80")
		require.NoError(t, err)
		p.listener, p.opened = ln, append(p.opened, ln)
		first, err := p.dial()
		require.NoError(t, err)
		defer first.Close()

		ctx, cancel := context.WithTimeout(p.client.Context(), 3*time.Second)
		defer cancel()
		_, err = (&fabricnet.Dialer{Config: p.config}).DialContext(ctx, "tcp", serverAddr.String())
		assert.True(t, errors.Is(err, fabricnet.ErrBacklogFull) && os.IsTimeout(err) && !errors.Is(err, syscall.ECONNREFUSED), err)

		go func() {
			p.sleep(time.Minute)
			c, err := ln.Accept()
			assert.NoError(t, errors.Join(err, c.Close()))
		}()
		second, err := p.dial()
		require.NoError(t, err)
		assert.Equal(t, "verbs", providerOf(second))
		require.NoError(t, second.Close())
	})
}

func TestDialsInTurnAreAcceptedInOrder(t *testing.T) {
	for seed := range uint64(12) {
		provider := []string{"verbs", "tcp"}[seed%2]
		physics := usualPhysics(provider)
		physics.Stall = 5 * time.Millisecond
		onNetwork(t, physics, seed, fabricnet.Config{Providers: []string{provider}, Exclusive: seed%3 == 0}, func(t *testing.T, p *pair) {
			require.NoError(t, p.listener.Close())
			p.client = p.world.Start(sim.Spec{Name: "client2", Addr: machine(1), Procs: 8})
			p.server = p.world.Start(sim.Spec{Name: "server2", Addr: machine(2), Procs: 8})
			p.listenOn(":80")
			var dialed, accepted []string
			for range 40 {
				c, err := p.dial()
				require.NoError(t, err)
				p.opened, dialed = append(p.opened, c), append(dialed, c.LocalAddr().String())
			}
			for range dialed {
				c, err := p.listener.Accept()
				require.NoError(t, err)
				p.opened, accepted = append(p.opened, c), append(accepted, c.RemoteAddr().String())
			}
			assert.Equal(t, dialed, accepted)
		})
	}
}

// The listener wakes just before, at and just after the time at which the dial goes on to TCP.
func TestServerAcceptsNothingFromAProviderThatHasLost(t *testing.T) {
	for pause := 299900 * time.Microsecond; pause < 300200*time.Microsecond; pause += 5 * time.Microsecond {
		onNetwork(t, usualPhysics("verbs"), 1, verbsThenKernel, func(t *testing.T, p *pair) {
			resume := p.server.Pause()
			go func() {
				p.sleep(pause)
				resume()
			}()
			client, server := p.connect()
			p.transfer(client, server, 10)
			p.sleep(time.Minute)
			require.NoError(t, p.listener.(*fabricnet.Listener).SetDeadline(time.Now().Add(time.Second)))
			_, err := p.listener.Accept()
			require.ErrorIs(t, err, os.ErrDeadlineExceeded, pause)
		})
	}
}

func TestClientsOfTwoListenersHaveDifferentAddresses(t *testing.T) {
	onProvider(t, "verbs", 1, 0, func(t *testing.T, p *pair) {
		p.opened = append(p.opened, p.listener)
		p.listenOn(":81")
		seen := map[string]bool{}
		for i := range 100 {
			c, err := (&fabricnet.Dialer{Config: p.config}).DialContext(p.client.Context(), "tcp", []string{"192.0.2.2:80", "192.0.2.2:81"}[i%2])
			require.NoError(t, err)
			p.opened, seen[c.LocalAddr().String()] = append(p.opened, c), true
		}
		assert.Len(t, seen, 100)
	})
}
