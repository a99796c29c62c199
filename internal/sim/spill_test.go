package sim_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/sim"
)

// These tests are about what goes by an endpoint's control sockets.

func (p *pair) count(c progress.Counter) int64 {
	return p.client.Host.Shards.ReadCounters()[p.config.Providers[0]][c]
}

func (p *pair) cutAll() (mend func()) { return p.cutLink(p.server.Addr) }

// A report is what a sender's calls had returned when it was killed.
type report struct {
	written []int // for each connection
	closed  int   // the connections
}

// sendUntilKilled writes to each connection in turn and closes it.
func (p *pair) sendUntilKilled(clients []net.Conn, sizes []int) (r report) {
	r.written = make([]int, len(sizes))
	for i, size := range sizes {
		for _, piece := range []int{size / 3, size - size/3} {
			if _, err := clients[i].Write(noise[r.written[i]:][:piece]); err != nil || p.client.Dead() {
				return r
			}
			r.written[i] += piece
		}
		if clients[i].Close() != nil || p.client.Dead() {
			return r
		}
		r.closed++
	}
	return r
}

// The client is killed after each of its steps in turn, while another of its connections keeps the lane busy.
func TestKillAtAnyStepLosesNothingThatACallHasTaken(t *testing.T) {
	troubles := map[string]func(*pair) (end func()){
		"healthy":     func(*pair) func() { return func() {} },
		"peer paused": func(p *pair) func() { return p.server.Pause() },
		"fabric cut":  func(p *pair) func() { return p.world.Cut(p.server.Addr, sim.Fabric) },
		"all cut":     (*pair).cutAll,
	}
	for _, provider := range []string{"shm", "verbs", "tcp"} {
		for name, trouble := range troubles {
			cut := name == "all cut" || name == "fabric cut" && provider == "verbs"
			if name != "healthy" && name != "peer paused" && (!cut || provider == "shm") {
				continue
			}
			t.Run(provider+"/"+name, func(t *testing.T) {
				for steps, finished := 1, false; !finished && !t.Failed(); steps++ {
					onProvider(t, provider, uint64(steps), 0, func(t *testing.T, p *pair) { finished = killAfter(t, p, steps, trouble, cut) })
				}
			})
		}
	}
}

// killAfter reports whether the client had finished. What is on a network that is cut, only Close makes safe.
func killAfter(t *testing.T, p *pair, steps int, trouble func(*pair) func(), cut bool) (finished bool) {
	clients, servers := p.connectMany(4)
	sizes := []int{10, 5000, 100_000}
	p.sleep(time.Millisecond)
	end := trouble(p)
	inBackground(clients[3], noise[:60_000])
	reported := make(chan report, 1)
	go func() { reported <- p.sendUntilKilled(clients, sizes) }()
	p.world.SleepSteps(0, steps, time.Second)
	p.client.Kill()
	r := <-reported
	p.sleep(5 * time.Second)
	end()

	// An adapter forgets what is on its way, which a real process is too slow in dying to see.
	inFlight := cut || p.config.Providers[0] == "verbs"
	for i, c := range servers {
		got, err := io.ReadAll(c)
		why := fmt.Sprintf("connection %d has %d bytes and %v, after %d steps and %+v", i, len(got), err, steps, r)
		require.True(t, bytes.HasPrefix(noise, got), why)
		require.True(t, err == nil || i >= r.closed && errors.Is(err, syscall.ECONNRESET), why)
		if i < len(sizes) && (err == nil || !inFlight) {
			require.GreaterOrEqual(t, len(got), r.written[i], why)
		}
	}
	return r.closed == len(sizes)
}

func TestCrowdOfClosedConnectionsOutlastsALongPause(t *testing.T) {
	onBothProviders(t, 0, func(t *testing.T, p *pair) {
		clients, servers := p.connectMany(300)
		resume := p.server.Pause()
		sent := make(chan error, 1)
		go func() {
			var err error
			for i, c := range clients {
				_, writeErr := c.Write(noise[i:][:60_000])
				began := p.world.Now()
				err = errors.Join(err, writeErr, c.Close())
				assert.Less(t, p.world.Now()-began, prompt, "Close")
			}
			p.client.Kill()
			sent <- err
		}()
		p.sleep(time.Hour)
		resume()
		require.NoError(t, <-sent)
		for i, c := range servers {
			requireAllOf(t, c, noise[i:][:60_000])
		}
	})
}

// No frame can say that the streams have ended, so the end of the socket does.
func TestCloseOnAFullLaneReturnsAtOnceAndLosesNothing(t *testing.T) {
	onBothProviders(t, 0, func(t *testing.T, p *pair) {
		clients, servers := p.connectMany(50)
		p.transfer(clients[0], servers[0], mib) // The rings grow.
		resume := p.server.Pause()
		n := p.fill(clients[0])
		began := p.world.Now()
		for _, c := range clients {
			require.NoError(t, c.Close())
		}
		assert.Less(t, p.world.Now()-began, time.Millisecond)
		p.client.Kill()
		p.sleep(time.Hour)
		resume()
		requireAllOf(t, servers[0], plenty[:n])
		for _, c := range servers[1:] {
			requireAllOf(t, c, nil)
		}
	})
}

func TestWhatNobodyWaitsForIsSpilledToo(t *testing.T) {
	onBothProviders(t, 0, func(t *testing.T, p *pair) {
		client, server := p.connect()
		p.sleep(time.Second)
		mend := p.cutAll()
		require.NoError(t, <-inBackground(client, noise[:100]))
		p.sleep(prompt)
		p.client.Kill()
		p.sleep(5 * time.Second)
		mend()
		requireAllOf(t, server, noise[:100])
	})
}

func TestFabricTakesOverAgainUnderSteadyLoad(t *testing.T) {
	onBothProviders(t, 0, func(t *testing.T, p *pair) {
		client, server := p.connect()
		for range 20 {
			p.transfer(client, server, 2*mib)
		}
		require.Zero(t, p.count(progress.Spills), "a healthy transfer has spilled")

		go func() {
			resume := p.server.Pause()
			p.world.Sleep(1, 20*time.Millisecond)
			resume()
		}()
		for range 100 {
			p.transfer(client, server, 2*mib)
		}
		assert.EqualValues(t, 1, p.count(progress.Spills))
		assert.Less(t, p.count(progress.BytesSpilled), int64(4*mib))
	})
}

func TestSlowReaderCausesNoSpill(t *testing.T) {
	onBothProviders(t, 0, func(t *testing.T, p *pair) {
		client, server := p.connect()
		n := p.fill(client)
		assert.GreaterOrEqual(t, n, 4*mib)
		p.sleep(time.Minute)
		require.NoError(t, client.Close())
		requireAllOf(t, server, plenty[:n])
		assert.Zero(t, p.count(progress.Spills))
	})
}

func TestShortMessageDoesNotWaitBehindAnUploadOnASlowPath(t *testing.T) {
	physics := usualPhysics("verbs")
	physics.Rate = 1 // That is 8 Mbit/s.
	onNetwork(t, physics, 1, fabricnet.Config{Providers: []string{"verbs"}}, func(t *testing.T, p *pair) {
		clients, servers := p.connectMany(2)
		inBackground(clients[0], plenty[:4*mib])
		p.sleep(time.Second)
		var took []time.Duration
		for range 50 {
			began := p.world.Now()
			p.transfer(clients[1], servers[1], 64)
			took = append(took, p.world.Now()-began)
			p.sleep(7 * time.Millisecond)
		}
		assert.Less(t, slices.Max(took), 20*time.Millisecond)
		assert.Greater(t, servers[0].(*fabricnet.Conn).Stats().Unread, int(p.world.Now()/time.Microsecond)*3/4, "the upload has not filled the path")
	})
}
