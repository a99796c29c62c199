//go:build linux

package faults

import (
	"os"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These benchmarks are about what a further peer process costs. Each runs on the provider kernel too.

const peers = 200

func startServers(b *testing.B, cfg fabricnet.Config) (servers []*peer) {
	for range peers {
		servers = append(servers, startPeer(b, script{Config: cfg}))
	}
	return servers
}

func visitWith(b *testing.B, cfg fabricnet.Config, addr string) {
	c, err := tryDial(cfg, addr)
	require.NoError(b, err)
	roundTrips(b, c, []byte{0}, 1)
	require.NoError(b, c.Close())
}

// The figure is the listener's resident memory, which counts the shared pages of both ends once
// they are touched, plus what it has registered. So it errs high. The target on shm is 256 KiB.
func BenchmarkIdlePeers(b *testing.B) {
	for _, cfg := range []fabricnet.Config{testenv.Config(), providers("kernel")} {
		b.Run(cfg.Providers[0], func(b *testing.B) {
			addr := serve(b, testenv.ListenWith(b, fabricnet.ListenConfig{Config: cfg}), echo)
			held := func() int {
				debug.FreeOSMemory()
				return self.resident(b) + int(fabricnet.ReadMetrics().RegisteredBytes)
			}
			before := held()
			for b.Loop() {
				for range peers {
					startPeer(b, script{Config: cfg, Addr: addr, Dials: 1})
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(held()-before)/kib/float64(peers*b.N), "KiB/peer")
		})
	}
}

// A process starts, dials, makes one round trip, closes and exits. The target on shm is 2 ms more than net-ns/op.
func BenchmarkShortLivedClient(b *testing.B) {
	configs := []fabricnet.Config{testenv.Config(), providers("kernel")}
	servers := []*peer{startPeer(b, script{Config: configs[0]}), startPeer(b, script{Config: configs[1]})}
	var took, cpu [2]time.Duration
	for b.Loop() {
		for i, cfg := range configs {
			start := time.Now()
			client := startPeer(b, script{Config: cfg, Role: visiting, Addr: servers[i].addr, Dials: 1})
			require.Zero(b, client.wait(b))
			took[i] += time.Since(start)
			cpu[i] += cpuOf(client.cmd.ProcessState)
		}
	}
	reportBoth(b, took, cpu)
}

func cpuOf(p *os.ProcessState) time.Duration { return p.UserTime() + p.SystemTime() }

// Each operation dials the next server, for one round trip. The CPU time is that of
// the client and all servers. The target on shm is no more than net-cpu-ns/op.
func BenchmarkDialsRoundManyServers(b *testing.B) {
	configs := []fabricnet.Config{testenv.Config(), providers("kernel")}
	servers := [][]*peer{startServers(b, configs[0]), startServers(b, configs[1])}
	round := func(i int) (took, cpu time.Duration) {
		total := func() (d time.Duration) {
			for _, p := range servers[i] {
				d += p.cpu(b)
			}
			return d
		}
		theirs := total()
		ours, start := self.cpu(b), time.Now()
		for _, p := range servers[i] {
			visitWith(b, configs[i], p.addr)
		}
		took = time.Since(start)
		time.Sleep(200 * time.Millisecond) // What the dials have left to do counts too.
		return took / peers, (self.cpu(b) - ours + total() - theirs) / peers
	}
	_, first := round(0)
	round(1)
	var took, cpu [2]time.Duration
	for b.Loop() {
		for i := range configs {
			roundTook, roundCPU := round(i)
			took[i], cpu[i] = took[i]+roundTook, cpu[i]+roundCPU
		}
	}
	reportBoth(b, took, cpu)
	b.ReportMetric(float64(first), "first-cpu-ns/op")
}

// reportBoth takes the totals of the provider under test, and of kernel.
func reportBoth(b *testing.B, took, cpu [2]time.Duration) {
	for i, prefix := range []string{"", "net-"} {
		b.ReportMetric(float64(took[i])/float64(b.N), prefix+"ns/op")
		b.ReportMetric(float64(cpu[i])/float64(b.N), prefix+"cpu-ns/op")
	}
}
