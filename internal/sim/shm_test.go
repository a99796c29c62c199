package sim_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/sim"
)

// These tests are about the shared ring.

const (
	kib, mib = 1 << 10, 1 << 20
	// idleRing is all that an endpoint at rest is charged.
	idleRing = 64 * kib
)

func onShm(t *testing.T, test func(t *testing.T, p *pair)) { onProvider(t, "shm", 1, 0, test) }

func registered(p *sim.Process) int { return int(p.Host.Budget.Registered.Total()) }

func (p *pair) connectMany(n int) (clients, servers []net.Conn) {
	for range n {
		client, server := p.connect()
		clients, servers = append(clients, client), append(servers, server)
	}
	return clients, servers
}

func requireAllOf(t *testing.T, c net.Conn, want []byte) {
	t.Helper()
	got, err := io.ReadAll(c)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "%d bytes of %d, or wrong ones", len(got), len(want))
}

func TestRingGrowsWhileItsPeerIsPausedAndOutlivesItsSender(t *testing.T) {
	onShm(t, func(t *testing.T, p *pair) {
		clients, servers := p.connectMany(339)
		assert.Equal(t, idleRing, registered(p.client))
		resume := p.server.Pause()
		began := p.world.Now()
		for i, c := range clients {
			require.NoError(t, errors.Join(<-inBackground(c, noise[i:][:60_000]), c.Close()))
		}
		assert.Less(t, p.world.Now()-began, prompt)
		p.client.Kill()
		p.sleep(time.Hour)
		resume()
		for i, c := range servers {
			requireAllOf(t, c, noise[i:][:60_000])
		}
	})
}

func TestRingShrinksWhenIdle(t *testing.T) {
	onShm(t, func(t *testing.T, p *pair) {
		client, server := p.connect()
		for range 2 {
			p.transfer(client, server, mib)
			p.transfer(server, client, mib)
			require.Greater(t, min(registered(p.client), registered(p.server)), idleRing)
			p.sleep(3 * time.Second)
			require.Equal(t, [2]int{idleRing, idleRing}, [2]int{registered(p.client), registered(p.server)})
			require.Zero(t, p.client.Host.Budget.Registered.Borrowers()+p.server.Host.Budget.Registered.Borrowers())
		}
	})
}

func TestRingStaysWithinTheBudget(t *testing.T) {
	for _, limit := range []int{idleRing, 4 * mib} {
		onShm(t, func(t *testing.T, p *pair) {
			p.client.Host.Budget.SetLimit(int64(limit))
			clients, servers := p.connectMany(30)
			resume := p.server.Pause()
			var written []<-chan error
			for _, c := range clients {
				written = append(written, inBackground(c, noise[:300_000]))
				p.sleep(time.Millisecond)
			}
			assert.LessOrEqual(t, registered(p.client), limit)
			assert.Greater(t, registered(p.client), limit/4)
			resume()
			for i, c := range servers {
				require.NoError(t, errors.Join(<-written[i], clients[i].Close()))
				requireAllOf(t, c, noise[:300_000])
			}
		})
	}
}

func copied(p *sim.Process) int64 { return p.Host.Shards.ReadCounters()["shm"][progress.BytesCopied] }

func TestBulkDataIsCopiedOnceInAndOnceOut(t *testing.T) {
	const size = 8 * mib
	write := func(piece int) func(*fabricnet.Conn) (int, error) {
		return func(c *fabricnet.Conn) (int, error) { return c.Write(noise[:piece]) }
	}
	writeFunc := func(c *fabricnet.Conn) (int, error) {
		return c.WriteFunc(64*kib, func(b []byte) int { return len(b) })
	}
	read := func(c *fabricnet.Conn) (int64, error) {
		return io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{c}, make([]byte, mib))
	}
	writeTo := func(c *fabricnet.Conn) (int64, error) { return c.WriteTo(io.Discard) }
	for name, c := range map[string]struct {
		write  func(*fabricnet.Conn) (int, error)
		read   func(*fabricnet.Conn) (int64, error)
		copies float64 // at each end
	}{"32 KiB": {write(32 * kib), read, 1}, "1 MiB": {write(mib), read, 1}, "in place": {writeFunc, writeTo, 0}} {
		onShm(t, func(t *testing.T, p *pair) {
			client, server := p.connect()
			go func() {
				defer client.Close()
				for total, err := 0, error(nil); total < size && err == nil; {
					var n int
					n, err = c.write(client.(*fabricnet.Conn))
					total += n
				}
			}()
			n, err := c.read(server.(*fabricnet.Conn))
			require.NoError(t, err)
			require.EqualValues(t, size, n)
			assert.InDelta(t, c.copies, float64(copied(p.client))/size, 0.02, "in, %s", name)
			assert.InDelta(t, c.copies, float64(copied(p.server))/size, 0.02, "out, %s", name)
		})
	}
}

// The functions keep their parts of the ring for good. The other readers only do not read.
func TestStuckReadersAndWritersHoldUpNoOtherConnection(t *testing.T) {
	for _, limit := range []int64{mib, 1 << 30} {
		onShm(t, func(t *testing.T, p *pair) {
			clients, servers := p.connectMany(150)
			p.client.Host.Budget.SetLimit(limit)
			stuck := make(chan struct{})
			defer close(stuck)
			block := func([]byte) int {
				<-stuck
				return 0
			}
			for i := 1; i < len(clients); i++ {
				inBackground(clients[i], noise[:200_000])
				p.sleep(100 * time.Microsecond)
				switch i % 3 {
				case 1:
					go servers[i].(*fabricnet.Conn).ReadFunc(block) //nolint:errcheck // It ends with the test.
				case 2:
					go servers[i].(*fabricnet.Conn).WriteFunc(mib, block) //nolint:errcheck // So does this.
				}
			}
			began := p.world.Now()
			for range 20 {
				p.transfer(clients[0], servers[0], mib)
				p.transfer(servers[0], clients[0], mib)
			}
			assert.Less(t, p.world.Now()-began, prompt)
		})
	}
}

// A descriptor that came with each larger ring would be lost to a peer that has none free.
func TestRingGrowsWhileNoDescriptorIsFree(t *testing.T) {
	onShm(t, func(_ *testing.T, p *pair) {
		client, server := p.connect()
		defer p.client.RunShort(sim.Descriptors)()
		defer p.server.RunShort(sim.Descriptors)()
		p.transfer(client, server, mib)
	})
}
