package progress

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const (
	limit = 200 * time.Microsecond
	gain  = limit / ringGainShare
	µs    = time.Microsecond
	ms    = time.Millisecond
)

// A host plays waits through the policy, on a clock of its own.
type host struct {
	now    Time
	spin   spin
	yields yields
	costs  [stop]time.Duration // of each action, beyond a poll's

	polls   int // the waits that have polled
	waste   time.Duration
	actions [stop]int
}

func (h *host) wait(answerAfter time.Duration) {
	answerAt := h.now + answerAfter
	defer func() { h.now = max(h.now, answerAt) }()
	if !h.spin.due(h.now, limit) {
		return
	}
	h.polls++
	for r := newRun(&h.spin, &h.yields, h.now, limit, gain); ; {
		found := h.now >= answerAt
		if found {
			h.waste -= gain
		}
		next := r.next(h.now, found, found, false)
		if next == stop {
			return
		}
		h.actions[next]++
		h.waste += µs
		end := h.now + µs + h.costs[next]
		r.resume(next, h.now, end, 0)
		h.now = end
	}
}

// play returns how many of n waits have polled.
func (h *host) play(n int, answerAfter func() time.Duration) int {
	before := h.polls
	for range n {
		h.wait(answerAfter())
	}
	return h.polls - before
}

func always(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func TestQuickAnswersAreAlwaysPolledForWithoutAYield(t *testing.T) {
	h := new(host)
	assert.Equal(t, 1000, h.play(1000, always(10*µs)))
	assert.Zero(t, h.actions[yieldP]+h.actions[yieldCPU])
}

func TestPollingIsNeverMuchDearerThanSleeping(t *testing.T) {
	const waits = 10_000
	random := rand.New(rand.NewPCG(1, 2))
	for mean := µs; mean < time.Second; mean += mean / 2 {
		for _, arrivals := range []func() time.Duration{
			always(mean), func() time.Duration { return time.Duration(random.ExpFloat64() * float64(mean)) },
		} {
			h := new(host)
			h.play(waits, arrivals)
			assert.Less(t, h.waste/waits, limit/50, "with answers after %v", mean)
		}
	}
}

func TestPollingOutlastsAStallAndFollowsTheTraffic(t *testing.T) {
	h := new(host)
	h.play(10_000, always(µs))
	h.play(2, always(time.Second))
	assert.Equal(t, 100, h.play(100, always(µs)))
	assert.Less(t, h.play(1000, always(time.Second)), 40)
	h.play(10_000, always(10*µs))
	assert.Equal(t, 100, h.play(100, always(10*µs)), "it has not found out that answers are quick again")
}

func TestBothEndsTryAgainAtOnce(t *testing.T) {
	var ends [2]spin
	for i := range ends {
		ends[i].restake(limit)
		ends[i].add(time.Second+Time(i)*300*µs, limit, -penalty*limit)
	}
	assert.Equal(t, ends[0].retryAt, ends[1].retryAt)
}

func TestDearYieldsTakeLittleOfTheTime(t *testing.T) {
	for _, dear := range []action{yieldP, yieldCPU} {
		h := new(host)
		h.costs[dear] = 10 * ms
		for range 20_000 {
			h.spin.restake(limit)
			h.wait(150 * µs)
		}
		assert.Positive(t, h.actions[dear])
		assert.Less(t, time.Duration(h.actions[dear])*h.costs[dear], h.now/5)
	}
}

func TestAPollYieldsAtOnceToAPeerOnItsCPU(t *testing.T) {
	var y yields
	held := 0
	for range 10_000 {
		if !y.sharesCPU(1) {
			held++
			y.noteShared(true)
		}
	}
	assert.Less(t, held, 30)
	y.noteShared(false)
	assert.False(t, y.sharesCPU(1))
}

func TestAPollBeginsByYieldingToGoroutinesThatWrite(t *testing.T) {
	h := new(host)
	h.spin.restake(limit)
	r := newRun(&h.spin, &h.yields, 1, limit, gain)
	assert.Equal(t, pollAgain, r.next(1, false, false, false))
	r.resume(pollAgain, 1, 2, 1)
	r = newRun(&h.spin, &h.yields, 2, limit, gain)
	assert.Equal(t, yieldP, r.next(2, false, false, false))
}

func TestWhileOthersWaitOnlyAWaiterThatKeepsComingBackGetsALease(t *testing.T) {
	var a, b Waiter
	leased := func(alone bool, gap time.Duration, waiters ...*Waiter) bool {
		var l lease
		for i := range 100 {
			l.enter(waiters[i%len(waiters)], Time(i)*gap)
			l.leave(Time(i)*gap, alone)
		}
		return l.end() != 0
	}
	assert.True(t, leased(true, ms, &a))
	assert.True(t, leased(false, µs, &a))
	assert.False(t, leased(false, ms, &a))
	assert.False(t, leased(false, µs, &a, &b))
}

// A poller that took its own busy callers for computing goroutines would stop yielding to them.
func TestALongYieldIsNotDearIfItRanTheShardsCallers(t *testing.T) {
	for writes, dear := range map[int]bool{0: true, 100: false} {
		var y yields
		now := time.Hour
		for range 10 {
			y.noteP(now, now+20*time.Millisecond, writes)
			now += 20 * time.Millisecond
		}
		assert.Equal(t, dear, y.p.dear(now), "%d writes", writes)
	}
}
