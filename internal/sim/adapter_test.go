package sim_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/sim"
)

// These tests are about what makes an adapter fast.

var onlyVerbs = fabricnet.Config{Providers: []string{"verbs"}}

func TestListenerWaitsForItsFirmwareOnSeveralClientsAtOnce(t *testing.T) {
	const clients = 32
	physics := usualPhysics("verbs")
	physics.Firmware = 2 * time.Millisecond
	onNetwork(t, physics, 1, onlyVerbs, func(t *testing.T, p *pair) {
		var dials sync.WaitGroup
		began := p.world.Now()
		for i := range clients {
			client := p.world.Start(sim.Spec{Name: fmt.Sprint("client", i), Addr: machine(10 + i), Procs: 2})
			dials.Go(func() {
				if c, err := (&fabricnet.Dialer{Config: p.config}).DialContext(client.Context(), "tcp", serverAddr.String()); assert.NoError(t, err) {
					assert.NoError(t, c.Close())
				}
			})
		}
		dials.Wait()
		assert.Less(t, p.world.Now()-began, clients*physics.Firmware/6)
	})
}

func TestConnectionsTakeAnEndpointEachUnlessLockedMemoryIsLimited(t *testing.T) {
	for limit, endpoints := range map[int64]int{0: 4, 64 * mib: 1} {
		onNetwork(t, usualPhysics("verbs"), 1, onlyVerbs, func(t *testing.T, p *pair) {
			p.client = p.world.Start(sim.Spec{Name: "large", Addr: machine(3), Procs: 8, LockedLimit: limit})
			for range 4 {
				p.connect()
				p.sleep(time.Millisecond)
			}
			require.Equal(t, endpoints, p.client.Endpoints())
		})
	}
}
