package sim_test

import (
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/sim"
)

// These tests are about getting in at the listener's TCP port.

var serverAddr = netip.AddrPortFrom(machine(2), serverPort)

func besideKernel(t *testing.T, seed uint64, test func(t *testing.T, p *pair)) {
	for _, fabric := range []string{"verbs", "shm"} {
		onNetwork(t, usualPhysics(fabric), seed, fabricnet.Config{Providers: []string{fabric, "kernel"}}, test)
	}
}

func (p *pair) dial() (*fabricnet.Conn, error) {
	c, err := (&fabricnet.Dialer{Config: p.config}).DialContext(p.client.Context(), "tcp", serverAddr.String())
	if err != nil {
		return nil, err
	}
	p.opened = append(p.opened, c)
	return c.(*fabricnet.Conn), nil
}

func TestFabricIsTriedAgainAWhileAfterARuleHasKeptItOut(t *testing.T) {
	besideKernel(t, 1, func(t *testing.T, p *pair) {
		p.world.SetRule(serverAddr, sim.Rule{Reject: true})
		_, err := p.dial()
		require.ErrorIs(t, err, syscall.ECONNREFUSED)

		p.world.SetRule(serverAddr, sim.Rule{Drop: true})
		p.sleep(2 * time.Minute)
		_, err = p.dial()
		require.ErrorIs(t, err, syscall.ETIMEDOUT)

		p.world.SetRule(serverAddr, sim.Rule{})
		client, server := p.connect()
		assert.Equal(t, p.config.Providers[0], client.(*fabricnet.Conn).Info().Provider)
		p.transfer(client, server, kib)
	})
}

func TestOnlyTheFirstDialWaitsForARedirect(t *testing.T) {
	besideKernel(t, 1, func(t *testing.T, p *pair) {
		sidecarAddr := netip.AddrPortFrom(serverAddr.Addr(), 15001)
		plain := fabricnet.ListenConfig{Config: fabricnet.Config{Providers: []string{"kernel"}}}
		sidecar, err := plain.Listen(p.server.Context(), "tcp", sidecarAddr.String())
		require.NoError(t, err)
		defer sidecar.Close()
		p.world.SetRule(serverAddr, sim.Rule{RedirectTo: sidecarAddr})

		for _, limit := range []time.Duration{300 * time.Millisecond, time.Millisecond} {
			began := p.world.Now()
			c, err := p.dial()
			require.NoError(t, err)
			assert.Less(t, p.world.Now()-began, limit)
			require.Equal(t, "kernel", c.Info().Provider)
			assert.Contains(t, c.Info().Skipped[0].Reason, "a redirect")
		}
	})
}

// The listener gives a socket that stays silent to Accept, where no secret may follow.
func TestDialerThatIsPausedAtAnyStepWritesNothingToAPlainServer(t *testing.T) {
	for steps, finished := 1, 0; finished < 2 && !t.Failed(); steps++ {
		finished = 0
		besideKernel(t, uint64(steps), func(t *testing.T, p *pair) {
			dialed := make(chan net.Conn, 1)
			go func() {
				c, err := p.dial()
				assert.NoError(t, err)
				dialed <- c
			}()
			p.world.SleepSteps(0, steps, time.Second)
			finished += len(dialed)
			resume := p.client.Pause()
			p.sleep(3 * time.Second)
			resume()
			require.NoError(t, (<-dialed).Close())

			require.NoError(t, p.listener.(*fabricnet.Listener).SetDeadline(time.Now().Add(time.Minute)))
			for c, err := p.listener.Accept(); err == nil; c, err = p.listener.Accept() {
				got, _ := io.ReadAll(c) // A control socket ends with a reset.
				require.NoError(t, c.Close())
				require.Empty(t, got, "after %d steps", steps)
			}
		})
	}
}
