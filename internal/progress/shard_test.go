package progress

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ofi/ofitest"
	"github.com/fabricnet/fabricnet/internal/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A member wakes the waiter whose number a completion has.
type member struct {
	fabric *ofitest.Fabric
	domain *ofitest.Domain
	raw    *ofitest.Endpoint
	shard  *Shard
	slot   *Slot
	timer  Timer

	waiters [4]Waiter
	onFlush func()
	calls   []string
}

func (m *member) OnCompletion(op int, _ ofi.Completion) { m.shard.Wake(&m.waiters[op]) }
func (m *member) OnEvent(ofi.Event)                     { m.calls = append(m.calls, "event") }
func (m *member) Drain() bool                           { return false }
func (m *member) Release()                              {}
func (m *member) Disconnect() func()                    { return nil }
func (m *member) tick()                                 { m.calls = append(m.calls, "tick") }
func (m *member) Close()                                { m.calls = append(m.calls, "close") }

func (m *member) Flush() {
	m.calls = append(m.calls, "flush")
	if f := m.onFlush; f != nil {
		m.onFlush = nil
		f()
	}
}

// onShard runs test on a shard with one member, and then waits for the shard to close.
func onShard(t *testing.T, test func(t *testing.T, m *member)) {
	synctest.Test(t, func(t *testing.T) {
		m := &member{fabric: ofitest.New(0)}
		m.domain = m.fabric.NewDomain()
		m.raw, _ = m.fabric.Connect(m.domain, m.domain)
		p := &provider.Provider{Kind: provider.Kind{Spec: ofi.Spec{Depth: ofitest.Depth, ThreadSafe: true}}}
		runtime := GoRuntime()
		runtime.Now = m.fabric.Now
		m.shard = NewSet(runtime, budget.New(budget.ProcessLocks{})).Start(Config{Provider: p, Domain: m.domain, Size: 1}, nil)
		m.locked(func() {
			m.slot = m.shard.Admit(m)
			m.slot.Bind(m.raw.ID())
			m.timer = m.slot.NewTimer(m.tick)
		})
		synctest.Wait()
		test(t, m)
		m.locked(func() {
			if !m.slot.ending {
				m.slot.End()
			}
		})
		<-m.domain.Closed()
	})
}

func (m *member) locked(f func()) {
	m.shard.Lock()
	defer m.shard.FlushAndUnlock()
	f()
}

func (m *member) complete(waiter int) { m.raw.Report([]ofi.Completion{{Op: int32(waiter)}}) }

func (m *member) count(c Counter) (n int64) {
	m.locked(func() { n = m.shard.counters[c] })
	return n
}

// park returns once a goroutine is parked on the waiter. The result is closed when that wakes.
func (m *member) park(waiter int) <-chan struct{} {
	woken := make(chan struct{})
	go func() {
		defer close(woken)
		m.shard.Wait(&m.waiters[waiter], 0, ForData, 0)
	}()
	synctest.Wait()
	return woken
}

// converse has a caller poll n times, and find its answer each time.
func (m *member) converse(n int) {
	for range n {
		m.complete(0)
		m.shard.Wait(&m.waiters[0], 0, ForAnswer, limit)
	}
}

// timeTo returns how long it takes until c is closed.
func timeTo(c <-chan struct{}) time.Duration {
	start := time.Now()
	<-c
	return time.Since(start)
}

func TestACompletionWakesAParkedWaiterAtOnce(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		woken := m.park(1)
		m.complete(1)
		assert.Zero(t, timeTo(woken))
	})
}

func TestAWaitEndsAtItsDeadline(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		start := m.shard.Now()
		m.shard.Wait(&m.waiters[0], start+time.Second, ForAnswer, limit)
		assert.InDelta(t, time.Second, m.shard.Now()-start, float64(10*µs))
	})
}

func TestAWakeBeforeTheWaitIsNotLost(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		m.waiters[1].Wake()
		assert.Zero(t, timeTo(m.park(1)))
	})
}

func TestParkingEndsALease(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		m.converse(100)
		woken := m.park(1)
		m.complete(1)
		assert.Zero(t, timeTo(woken))
	})
}

func TestUnlockOnlyUnlocksAndTheWorkIsDoneAllTheSame(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		unlocked := make(chan struct{})
		m.shard.Lock()
		m.onFlush = func() { <-unlocked } // It would block a caller that flushed for ever.
		m.slot.MarkDirty()
		m.shard.Unlock()
		close(unlocked)
		synctest.Wait()
		m.locked(func() { assert.Nil(t, m.onFlush) })
	})
}

func TestASlowEventHoldsUpNoCompletion(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		woken := m.park(1)
		m.fabric.EventTime.Store(int64(400 * ms))
		m.raw.Report(nil, ofi.Event{Kind: ofi.Connected, Endpoint: m.raw.ID()})
		time.Sleep(ms)
		m.complete(1)
		assert.Zero(t, timeTo(woken))
		time.Sleep(time.Second)
		m.locked(func() { assert.Equal(t, []string{"event"}, m.calls) })
	})
}

func TestAWriterLetsOthersRunOnlyIfSomeHaveBeenWoken(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		gatherings := func() (n int) {
			for range 100 {
				if _, ok := m.shard.BeginGathering(); ok {
					n++
				}
			}
			return n
		}
		m.locked(func() {
			assert.Zero(t, gatherings())
			m.shard.poller.resuming.Add(1)
			assert.Equal(t, gatherWrites, gatherings())
		})
	})
}

func TestACallerThatPollsOnceLeavesParkedWaitersWatched(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		woken := m.park(1)
		m.converse(1)
		m.complete(1)
		assert.Zero(t, timeTo(woken))
	})
}

// Each idle HTTP connection has a parked reader.
func TestAParkedWaiterCostsAPromptCallerNoArming(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		woken := m.park(1)
		m.converse(100)
		arms := m.domain.Arms()
		m.converse(1000)
		assert.Less(t, m.domain.Arms()-arms, 100)

		m.complete(1)
		assert.LessOrEqual(t, timeTo(woken), leaseTime, "the caller has left for good")
	})
}

func TestACallerThatPollsServesParkedWaiters(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		woken := m.park(1)
		m.converse(100)
		m.complete(1)
		m.converse(1)
		assert.Zero(t, timeTo(woken))
	})
}

func TestAMessageForASleeperCostsOneWakeUpAndIdlingNone(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		woken := m.park(1)
		wakeups := m.count(Wakeups)
		m.complete(1)
		<-woken
		time.Sleep(time.Hour)
		assert.Equal(t, wakeups+1, m.count(Wakeups))
	})
}

func TestTimersFireInOrderUnlessTheyAreStoppedOrTheirSlotEnds(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		var fired []int
		var timers [5]Timer
		m.locked(func() {
			for i := range timers {
				timers[i] = m.slot.NewTimer(func() { fired = append(fired, i) })
				timers[i].Within(time.Duration(5-i) * time.Second)
			}
			timers[1].Within(ms)
			timers[2].Within(time.Hour)
			timers[3].Stop()
			timers[4].Reset(time.Hour)
		})
		time.Sleep(time.Minute)
		m.locked(m.slot.End)
		time.Sleep(2 * time.Hour)
		m.locked(func() { assert.Equal(t, []int{1, 2, 0}, fired) })
	})
}

// A peer that wakes this end and dies leaves two things to read, and one wake-up.
func TestEveryEventBehindOneWakeUpIsReadDuringALease(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		m.converse(100)
		event := ofi.Event{Kind: ofi.Disconnected, Endpoint: m.raw.ID()}
		m.raw.Report(nil, event, event)
		synctest.Wait()
		m.locked(func() { assert.Equal(t, []string{"event", "event"}, m.calls) })
	})
}

func TestAnEndlessFlushIsLeftToTheShardsGoroutine(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		callerLeft := make(chan struct{})
		var again func()
		again = func() {
			select {
			case <-callerLeft:
			default:
				m.onFlush = again
				m.slot.MarkDirty()
			}
		}
		m.locked(again)
		close(callerLeft)
		synctest.Wait()
		m.locked(func() { assert.Nil(t, m.onFlush, "the last request was not served") })
	})
}

func TestTimersRunDuringALease(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		m.converse(100)
		m.locked(func() { m.timer.By(m.shard.Now() + ms) })
		time.Sleep(ms + µs)
		m.locked(func() { assert.Equal(t, []string{"tick"}, m.calls) })
	})
}

func TestAMemberIsNeitherFlushedNorClosedDuringASlowCall(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		require.True(t, m.slot.Call(func() {
			m.locked(m.slot.MarkDirty)
			m.locked(m.slot.End)
			synctest.Wait()
			assert.Empty(t, m.calls)
		}))
		require.False(t, m.slot.Call(t.Fail))
		synctest.Wait()
		m.locked(func() { require.Equal(t, []string{"close"}, m.calls) })
	})
}

func TestABorrowThatFindsNothingHasThePoolStocked(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		const size = 64 << 10
		m.locked(func() { require.Nil(t, m.shard.Pool().Borrow(size, size)) })
		synctest.Wait()
		m.locked(func() {
			b := m.shard.Pool().Borrow(size, size)
			require.NotNil(t, b)
			b.Release()
		})
	})
}

func TestPollersTakeHalfOfTheCoresAtMost(t *testing.T) {
	for cores, want := range map[int]int{1: 1, 2: 1, 3: 2, 192: 96} {
		got, set := 0, NewSet(Runtime{Procs: func() int { return cores }, CPUs: 1000}, nil)
		for set.addPoller(1) {
			got++
		}
		assert.Equal(t, want, got)
		set.removePoller()
		assert.True(t, set.addPoller(1))
	}
}

func TestBytesReadAfterTheShardHasClosedAreCounted(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		m.locked(m.slot.End)
		<-m.domain.Closed()
		synctest.Wait()
		before := m.shard.set.ReadCounters()[""][BytesRead]
		m.locked(func() { m.shard.Count(BytesRead, 7) })
		assert.Equal(t, before+7, m.shard.set.ReadCounters()[""][BytesRead])
	})
}

func TestEventBehindTheQueuesOwnFailureIsRead(t *testing.T) {
	onShard(t, func(t *testing.T, m *member) {
		m.raw.Report(nil, ofi.Event{Kind: ofi.Failed}, ofi.Event{Kind: ofi.Disconnected, Endpoint: m.raw.ID()})
		time.Sleep(time.Second)
		m.locked(func() { assert.Equal(t, []string{"event"}, m.calls) })
	})
}
