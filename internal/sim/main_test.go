package sim_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/sim"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

var (
	oneSeed  = flag.Uint64("seed", 0, "run only this seed, and print its scenario and every call")
	seeds    = flag.Uint64("seeds", 12, "how many of the fixed seeds to run")
	duration = flag.Duration("for", 0, "run fresh seeds for this long, in place of the fixed ones")
)

func TestMain(m *testing.M) {
	// A goroutine that wakes another then goes on until it stops, as it does in every replay.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(400)
	// After a panic on any goroutine, the others' labels show the seed.
	debug.SetTraceback("all")
	_ = os.Setenv("GODEBUG", "tracebacklabels=1")
	for _, name := range []string{"FABRICNET_PROVIDERS", "FABRICNET_DEVICE", "FABRICNET_EXCLUSIVE"} {
		_ = os.Unsetenv(name) // It fails only for a malformed name.
	}
	m.Run()
}

// simulate runs scenario in a bubble of its own.
func simulate(t *testing.T, seed uint64, physics sim.Physics, scenario func(*testing.T, *sim.World)) (result sim.Result) {
	t.Helper()
	// Virtual time stands still while a goroutine waits for a mutex, or loops without taking a shard's lock.
	// The limit is long because CI runs the seeds at the lowest priority.
	watchdog := time.AfterFunc(5*time.Minute, func() { panic(fmt.Sprintf("seed %d has frozen", seed)) })
	defer watchdog.Stop()
	pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(seed)), func(context.Context) {
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() && strings.HasPrefix(t.Name(), "TestSeeds") {
					t.Logf("To replay it: make sim SEED=%d", seed)
				}
			}()
			result = sim.Run(seed, physics, func(w *sim.World) { scenario(t, w) })
			for _, fault := range result.Faults[:min(len(result.Faults), 10)] {
				t.Error(fault)
			}
		})
	})
	return result
}

func runSeed(t *testing.T, seed uint64) sim.Result {
	s := newScenario(seed)
	return simulate(t, seed, s.physics, s.run)
}

func TestSeeds(t *testing.T) {
	first, more := uint64(1), func(done uint64) bool { return done < *seeds }
	began := time.Now()
	switch {
	case *oneSeed != 0:
		first, more = *oneSeed, func(done uint64) bool { return done == 0 }
	case *duration != 0:
		first, more = rand.Uint64N(1<<50), func(uint64) bool { return time.Since(began) < *duration }
	}
	var done uint64
	var total sim.Result
	for ; more(done) && !t.Failed(); done++ {
		result := runSeed(t, first+done)
		total.Steps, total.Elapsed = total.Steps+result.Steps, total.Elapsed+result.Elapsed
	}
	t.Logf("%d seeds from %d took %v, for %d steps and %v of virtual time",
		done, first, time.Since(began).Round(time.Millisecond), total.Steps, total.Elapsed.Round(time.Minute))
}

func TestSeedRepeatsItsRun(t *testing.T) {
	if testenv.BuiltWith("-race", "true") {
		t.Skip("the race detector shuffles Go's scheduler; make test-sim runs this")
	}
	var digests []uint64
	for seed := uint64(1); seed <= *seeds/6; seed++ {
		first := runSeed(t, seed)
		if runSeed(t, seed).Digest != first.Digest {
			requireMostRunsAgree(t, seed)
		}
		assert.NotContains(t, digests, first.Digest)
		digests = append(digests, first.Digest)
	}
}

// requireMostRunsAgree tells a cause in the library, such as the order of a map, from Go's preempting a goroutine.
// Nothing turns that off. In a process that is held up for 12 ms after each millisecond, it changes one run in fifty.
func requireMostRunsAgree(t *testing.T, seed uint64) {
	const runs, mostOdd = 12, 2
	counts := make(map[uint64]int)
	for range runs {
		counts[runSeed(t, seed).Digest]++
	}
	require.GreaterOrEqual(t, slices.Max(slices.Collect(maps.Values(counts))), runs-mostOdd, "seed %d has given the digests %v", seed, counts)
}
