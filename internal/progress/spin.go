package progress

import (
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

// A Spin learns whether polling pays for one kind of wait. After each failure
// in a row, it sits out twice as many waits.
//
// A spin lasts a quarter of Limit, unless quick successes have earned it more.
// That rides out a hiccup, after which both ends would find the other asleep
// and too slow to wait for, yet burns little CPU on waits that are always long.
type Spin struct {
	Limit                time.Duration // not above zero means never
	transfer             time.Duration // that one message may take to arrive or leave
	skip, penalty, score uint8
}

// A quick success scores 1.
const (
	maxSpinScore = 64
	longSpinCost = 4
)

// The most waits to sit out after a spin that found nothing, and after one
// that gave way to other goroutines, which costs little to try again.
const (
	futilePenalty = 127
	busyPenalty   = 15
)

func (sp *Spin) due() bool {
	if sp == nil || sp.Limit <= 0 {
		return false
	}
	if sp.skip > 0 {
		if sp.skip--; sp.skip == 0 && sp.penalty == futilePenalty {
			sp.score = 2 * longSpinCost // To find out whether the peer is only asleep.
		}
		return false
	}
	return true
}

func (sp *Spin) patience() time.Duration {
	if sp.score >= longSpinCost {
		return sp.Limit
	}
	return sp.quick()
}

func (sp *Spin) quick() time.Duration { return min(sp.Limit, sp.Limit/4+sp.transfer) }

func (sp *Spin) succeed(took time.Duration) {
	if took <= sp.quick() {
		sp.penalty, sp.score = sp.penalty/4, min(sp.score+1, maxSpinScore)
	} else {
		sp.score -= min(sp.score, longSpinCost)
	}
}

func (sp *Spin) fail(most uint8) {
	sp.skip, sp.penalty = min(sp.penalty/2, most), min(2*sp.penalty+1, futilePenalty)
}

const (
	// A spinner offers its CPU to other threads at this interval, and on every
	// poll once one has taken it: that may be its peer's.
	yieldEvery = 12 * time.Microsecond
	yieldTaken = 5 * time.Microsecond // a yield that lasts this long ran someone
	// lookEvery is how often a spinner looks for goroutines that could run.
	lookEvery = 5 * time.Microsecond
	// longRun is how long a goroutine may find all its waits ending in spins.
	// Then it goes through the scheduler, before the runtime forces it to.
	longRun = lease * 3 / 4
)

// spinners counts the goroutines that are spinning, in all shards.
var spinners atomic.Int32

// spinner is the state of whichever goroutine is polling a shard for itself.
type spinner struct {
	spinning  bool
	spunAt    Time // when the last spin ended
	sleptAt   Time // when a waiter last went through the scheduler
	sharedCPU bool
	samples   [2]metrics.Sample
}

// spin polls the shard until w is woken or polling stops being worth it.
func (s *Shard) spin(w *Waiter, deadline Time, sp *Spin) {
	now := s.clock()
	runnable, procs := s.load()
	if procs == 1 && now-s.sleptAt > longRun {
		return // With one P, Go polls the network only when every goroutine sleeps.
	}
	defer spinners.Add(-1)
	if spinners.Add(1) > int32(procs+1)/2 || runnable {
		sp.fail(busyPenalty)
		return
	}
	if s.spinning = true; s.armed {
		s.armed = false
		s.domain.Disarm()
	}
	if now-s.sleptAt > longRun {
		s.sleptAt = now
		if !s.stepping && s.alarm > now && !s.mustRetry() {
			s.setAlarm(min(s.due, now+lease))
		}
		s.mu.Unlock()
		runtime.Gosched()
		s.mu.Lock()
	}

	start, since, yielded, looked, seen := now, now, now, now, 0
	for seen < 2 && now-since < sp.patience() && now-start < longRun && (deadline == 0 || now < deadline) {
		s.catchUpOnEvents(now)
		found := s.Poll()
		if w.woken() {
			break
		}
		s.mu.Unlock()
		if now = s.clock(); found {
			since = now // It is working, not waiting.
		} else if s.sharedCPU || now-yielded >= yieldEvery {
			YieldThread()
			yielded = s.clock()
			s.sharedCPU = yielded-now > yieldTaken
		}
		// A goroutine that another P is about to run is seen only once.
		if now-looked >= lookEvery {
			if looked = now; s.runnable() {
				seen++
			} else {
				seen = 0
			}
		}
		s.mu.Lock()
	}
	s.spinning, s.spunAt = false, now
	switch {
	case w.woken():
		sp.succeed(now - since)
	case seen >= 2 || now-start >= longRun:
		sp.fail(busyPenalty)
	default:
		sp.score /= 4
		sp.fail(futilePenalty)
	}
}

func (s *spinner) runnable() bool {
	runnable, _ := s.load()
	return runnable
}

// load asks the runtime whether any goroutine waits for a P, and how many Ps it has.
func (s *spinner) load() (runnable bool, procs int) {
	s.samples[0].Name, s.samples[1].Name = "/sched/goroutines/runnable:goroutines", "/sched/gomaxprocs:threads"
	metrics.Read(s.samples[:])
	if s.samples[0].Value.Kind() != metrics.KindUint64 || s.samples[1].Value.Kind() != metrics.KindUint64 {
		return false, runtime.GOMAXPROCS(0)
	}
	return s.samples[0].Value.Uint64() > 0, int(s.samples[1].Value.Uint64())
}
