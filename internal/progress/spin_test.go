package progress

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	limit  = 500 * time.Microsecond
	µs     = time.Microsecond
	ms     = time.Millisecond
	silent = time.Hour // No answer comes.
)

// A host plays waits through the policy, on a clock of its own.
type host struct {
	now    Time
	spin   Spin
	yields yields

	yieldP, yieldCPU time.Duration // what each takes
	peerOnThisCPU    bool          // The answer comes only during a yield of the CPU.

	actions [stop + 1]int
	polled  time.Duration // the time spent in spins, yields included
}

func newHost() *host {
	return &host{now: time.Minute, spin: NewSpin(limit), yields: yields{yieldedPAt: time.Minute}, yieldP: µs, yieldCPU: µs}
}

// wait lasts until an answer that takes so long, or until the spin gives up if
// none comes. It reports whether the spin caught it.
func (h *host) wait(answer time.Duration) (caught bool) {
	start := h.now
	defer func() {
		h.polled += h.now - start
		if !caught && answer != silent {
			h.now = max(h.now, start+answer) + 20*µs // It parks.
		}
	}()
	if !h.spin.due(h.now, &h.yields) {
		return false
	}
	r := h.spin.begin(h.now, &h.yields, false)
	for last := pollAgain; ; {
		if h.now-start >= answer && (!h.peerOnThisCPU || last == yieldCPU) {
			r.succeed(h.now)
			return true
		}
		last = r.next(h.now, false, false)
		h.actions[last]++
		if last == stop {
			return false
		}
		before := h.now
		h.now += [...]time.Duration{pollAgain: µs, yieldP: h.yieldP, yieldCPU: h.yieldCPU}[last]
		r.resume(last, before, h.now, 0)
	}
}

// waits plays n waits with a pause before each, and returns how many were caught.
func (h *host) waits(n int, pause, answer time.Duration) (caught int) {
	for range n {
		h.now += pause
		if h.wait(answer) {
			caught++
		}
	}
	return caught
}

func TestQuickAnswersAreCaughtWithAlmostNoYield(t *testing.T) {
	h := newHost()
	require.Equal(t, 10_000, h.waits(10_000, µs, 10*µs))
	assert.Zero(t, h.actions[yieldCPU])
	assert.InDelta(t, 110*ms/longRun, h.actions[yieldP], 1, "it goes through the scheduler before the runtime forces it to")
}

func TestALivelyConversationWaitsLongerThanAQuietOne(t *testing.T) {
	// The first spin cannot know, and the waits after it pay off its debt.
	assert.Equal(t, 100-1-restShare/quietShare, newHost().waits(100, 10*µs, 200*µs))
	assert.Zero(t, newHost().waits(100, 10*ms, 200*µs))
	assert.Equal(t, 100, newHost().waits(100, 10*ms, 30*µs))
}

func TestNoSpinOutlastsItsLimit(t *testing.T) {
	h := newHost()
	h.yields.contendedUntil = Never
	require.False(t, h.wait(silent))
	assert.Equal(t, limit, h.polled)
}

func TestANegativeLimitNeverPolls(t *testing.T) {
	h := newHost()
	h.spin = NewSpin(-1)
	assert.Zero(t, h.waits(1000, µs, 0))
	assert.Zero(t, h.polled)
}

func TestFutileSpinsCostLittleForEachWait(t *testing.T) {
	for _, pause := range []time.Duration{µs, 10 * ms} {
		h := newHost()
		require.Zero(t, h.waits(10_000, pause, 600*µs))
		assert.Less(t, h.polled/10_000, 3*µs)
	}
}

// Each success must not wipe out the failure before it.
func TestAlternatingLuckCannotKeepASpinWasteful(t *testing.T) {
	h := newHost()
	for range 5000 {
		h.wait(0)
		h.wait(600 * µs)
	}
	assert.Less(t, h.polled/10_000, 5*µs)
}

func TestPollingResumesWhenAnswersAreQuickAgain(t *testing.T) {
	h := newHost()
	h.waits(1000, µs, 600*µs)
	assert.GreaterOrEqual(t, h.waits(1000, µs, 10*µs), 900)
}

func TestOneHiccupCostsNoLaterWaitItsSpin(t *testing.T) {
	h := newHost()
	h.waits(100, µs, 10*µs)
	require.False(t, h.wait(5*ms))
	assert.Equal(t, 100, h.waits(100, µs, 10*µs))
}

func TestAPeerOnThisCPUGetsItAtOnce(t *testing.T) {
	h := newHost()
	h.peerOnThisCPU, h.yieldCPU = true, 4*µs
	require.Equal(t, 10_000, h.waits(10_000, µs, 0))
	assert.Less(t, h.polled/10_000, 5*µs)

	h.peerOnThisCPU = false
	h.waits(maxSharedWaits+1, µs, 10*µs)
	before := h.actions[yieldCPU]
	h.waits(1000, µs, 10*µs)
	assert.Equal(t, before, h.actions[yieldCPU], "the peer has moved")
}

func TestYieldsBehindBusyProcessesTakeASmallShareOfTheTime(t *testing.T) {
	h := newHost()
	h.peerOnThisCPU, h.yieldCPU = true, 3*ms
	start := h.now
	h.waits(100_000, µs, 0)
	require.Positive(t, h.actions[yieldCPU], "it must go on finding out")
	assert.Less(t, float64(h.polled)/float64(h.now-start), 0.25)
}

func TestBehindComputingGoroutinesASpinKeepsItsP(t *testing.T) {
	h := newHost()
	h.yieldP = 20 * ms
	start := h.now
	caught := h.waits(10_000, 10*µs, 400*µs)
	assert.Greater(t, caught, 9900, "to park would cost as much as to yield")
	assert.Less(t, float64(time.Duration(h.actions[yieldP])*h.yieldP)/float64(h.now-start), 0.15)
}

func TestASpinThatCannotYieldStopsForThoseItHasWoken(t *testing.T) {
	h := newHost()
	r := h.spin.begin(h.now, &h.yields, false)
	assert.Equal(t, yieldP, r.next(h.now, true, true))
	r.resume(yieldP, h.now, h.now+20*ms, 0)
	assert.Equal(t, stop, r.next(h.now+20*ms, true, true))
}

func TestALongYieldIsNotDearIfItServedTheShard(t *testing.T) {
	var y yields
	y.noteP(time.Minute, time.Minute+20*ms, 400)
	assert.False(t, y.p.dear(time.Minute+20*ms))
	y.noteP(time.Minute, time.Minute+20*ms, 4)
	assert.True(t, y.p.dear(time.Minute+20*ms))
}

func TestAStoppedProcessDoesNotGiveUpYieldingForLong(t *testing.T) {
	var y yields
	y.noteCPU(time.Minute, time.Hour, 0)
	assert.False(t, y.cpu.dear(time.Hour+maxDearPeriod))
}

// In net/http and gRPC, a reader waits before another goroutine has sent the request.
func TestASpinYieldsFirstWhereOthersWrite(t *testing.T) {
	h := newHost()
	r := h.spin.begin(h.now, &h.yields, false)
	require.Equal(t, pollAgain, r.next(h.now, false, false))
	r.resume(yieldP, h.now, h.now+µs, 1)

	r = h.spin.begin(h.now, &h.yields, false)
	assert.Equal(t, yieldP, r.next(h.now, false, false))

	h.waits(eagerWaits, µs, 10*µs)
	r = h.spin.begin(h.now, &h.yields, false)
	assert.Equal(t, pollAgain, r.next(h.now, false, false), "nobody writes any more")
}

func TestASpinYieldsAtEveryPollWhileOthersHaveWorkForItsCPU(t *testing.T) {
	h := newHost()
	h.yields.noteCPU(h.now-100*µs, h.now, 0)
	require.True(t, h.wait(10*µs))
	assert.Equal(t, 10, h.actions[yieldCPU])

	h.waits(1, contendedPeriod, 10*µs)
	assert.Equal(t, 10, h.actions[yieldCPU], "they have had none since")
}

func TestACrowdsSpinYieldsItsPOnlyForThoseItHasWoken(t *testing.T) {
	h := newHost()
	r := h.spin.begin(h.now, &h.yields, true)
	require.Equal(t, yieldP, r.next(h.now, true, true))
	r.resume(yieldP, h.now, h.now+µs, 1)
	assert.Equal(t, pollAgain, r.next(h.now+µs, false, false))
}
