// Package sim runs the whole library, from Dial and Listen down, on a fake fabric and fake
// sockets, in the virtual time of a testing/synctest bubble.
//
// A [World] has processes, each with a host of its own. One loop decides who runs next. A
// goroutine stops there before it takes a shard's lock, and whenever it would wait for the
// operating system. The loop lets one go on at a time, after a delay that the seed picks. So the seed
// picks the orderings too, a process can be paused at any of those points, and a run repeats itself
// unless Go preempts one of two goroutines that are running between the same steps.
//
// The package's tests have the scenarios, and the model of TCP that judges them.
package sim

import (
	"container/heap"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// Physics are the constants of a world.
type Physics struct {
	// Latency and Rate, in bytes a microsecond, describe every link.
	Latency time.Duration
	Rate    int
	// Pace is about the time from one lock to the next.
	Pace time.Duration
	// Stall is the longest that a goroutine is held up, which happens now and then.
	Stall time.Duration
	// RetryLimit is how long an adapter tries before it gives a connection up. Zero means for ever.
	RetryLimit time.Duration
	// Firmware is how long an adapter takes to accept a connection.
	Firmware time.Duration
	// SocketBuffer is the size of a socket's buffers, each way.
	SocketBuffer int
	// Inject is the largest message that libfabric takes without a completion.
	Inject int
	// OneHost makes all machines' addresses those of one host, so that shm reaches them.
	OneHost bool
	// Libfabric is its release, on which a few behaviours depend.
	Libfabric ofi.Version
}

// A World is one run of the simulation. Any goroutine of its bubble may call its methods.
type World struct {
	Physics
	start time.Time

	mu sync.Mutex // The mutex guards the world and all that is in it.
	// Only the loop and the goroutine that it has just resumed draw numbers, so their order is fixed.
	rand     *rand.Rand
	events   eventQueue
	serial   uint64
	arrivals []*sleeper    // that have yet to be given their time
	changed  chan struct{} // ends the loop's wait for the next event
	steps    int
	triggers []trigger
	digest   uint64
	faults   []string

	network
	processes []*Process
}

// A trigger resumes a goroutine once the loop has made so many steps.
type trigger struct {
	steps   int
	sleeper *sleeper
}

// A Result is the outcome of a run.
type Result struct {
	// Faults lists what a real provider would not have forgiven, and what was left at the end.
	Faults []string
	// Digest sums up the times and the order of all steps. A run that repeats itself has the same.
	Digest  uint64
	Steps   int
	Elapsed time.Duration
}

// settleTime is longer than any cache of the library's lasts.
const settleTime = 5 * time.Minute

// Run calls scenario in a new world. That must close what it opens. Run must be called in a
// bubble, in which nothing else calls [synctest.Wait].
func Run(seed uint64, physics Physics, scenario func(*World)) Result {
	w := &World{Physics: physics, start: time.Now(), rand: rand.New(rand.NewPCG(seed, 0)), changed: make(chan struct{}, 1)}
	var done atomic.Bool
	go func() {
		defer w.poke()
		defer done.Store(true)
		scenario(w)
		w.Sleep(0, settleTime)
		for _, p := range w.processes {
			p.checkForLeaks()
		}
	}()
	for synctest.Wait(); !done.Load(); synctest.Wait() {
		w.step()
	}
	return Result{w.faults, w.digest, w.steps, w.Now()}
}

// Now returns the virtual time since the world began.
func (w *World) Now() time.Duration { return time.Since(w.start) }

// Steps returns how many steps the loop has made. A goroutine that spins makes them without end.
func (w *World) Steps() int {
	defer w.lock()()
	return w.steps
}

func (w *World) lock() (unlock func()) {
	w.mu.Lock()
	return w.mu.Unlock
}

func (w *World) faultf(format string, args ...any) {
	w.faults = append(w.faults, fmt.Sprintf("at %v, ", w.Now())+fmt.Sprintf(format, args...))
}

// step runs the next event, or waits for its time. Every other goroutine is blocked.
func (w *World) step() {
	w.mu.Lock()
	w.admitArrivals()
	wait := time.Duration(math.MaxInt64)
	if len(w.events) > 0 {
		wait = w.events[0].at - w.Now()
	}
	if wait <= 0 {
		e := heap.Pop(&w.events).(event)
		w.steps++
		w.digest = (w.digest ^ uint64(e.at) ^ e.serial<<32) * 0x100000001b3
		e.run()
		w.mu.Unlock()
		return
	}
	select {
	case <-w.changed:
	default:
	}
	w.mu.Unlock()
	select {
	case <-time.After(min(wait, time.Hour)):
	case <-w.changed: // One of the library's own timers has led to an earlier event.
	}
}

func (w *World) poke() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// after has the loop call run in d, with the lock held. It needs the lock.
func (w *World) after(d time.Duration, run func()) {
	w.serial++
	heap.Push(&w.events, event{w.Now() + d, w.serial, run})
	w.poke()
}

// upTo returns a time between zero and limit. It needs the lock.
func (w *World) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.rand.Int64N(int64(limit) + 1))
}

// hiccup returns how long a goroutine is held up at one point. It needs the lock.
func (w *World) hiccup() time.Duration {
	switch n := w.rand.IntN(4096); {
	case n == 0:
		return w.upTo(w.Stall)
	case n < 64: // A whole round trip may pass while a lock is free.
		return w.upTo(min(w.Stall, 4*w.Latency+20*w.Pace))
	}
	return 1 + w.upTo(2*w.Pace)
}

type event struct {
	at     time.Duration
	serial uint64
	run    func()
}

// An eventQueue is a heap, with the earliest event first.
type eventQueue []event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].serial < q[j].serial
}

func (q *eventQueue) Pop() any {
	last := len(*q) - 1
	e := (*q)[last]
	(*q)[last], *q = event{}, (*q)[:last]
	return e
}
