package progress

import (
	"container/heap"
	"time"
)

// A Timer calls a function on the shard's goroutine, with the lock held. Its methods need the lock.
type Timer struct {
	home  *Home
	fire  func()
	at    Time // It is zero while the timer is not set.
	index int  // in the heap
}

// NewTimer returns a timer that is not set. It does not fire after [Home.End], and must not be copied once it has been set.
func (h *Home) NewTimer(fire func()) Timer { return Timer{home: h, fire: fire} }

// By has the timer fire at the given time, unless it is set to fire sooner.
func (t *Timer) By(at Time) {
	switch {
	case at == Never || t.home.ended:
	case t.at == 0:
		t.at = at
		heap.Push(&t.home.Shard().timers, t)
	case at < t.at:
		t.at = at
		heap.Fix(&t.home.Shard().timers, t.index)
	}
}

// Within is By for a time in about d.
func (t *Timer) Within(d time.Duration) { t.By(Coarse(t.home.Shard().Now(), d)) }

// Reset is Within, even if that is later.
func (t *Timer) Reset(d time.Duration) {
	t.Stop()
	t.Within(d)
}

// IsSet reports whether the timer has yet to fire.
func (t *Timer) IsSet() bool { return t.at != 0 }

// Stop keeps it from that.
func (t *Timer) Stop() {
	if t.at != 0 {
		heap.Remove(&t.home.Shard().timers, t.index)
		t.at = 0
	}
}

// timers is a heap of all that are set in a shard, soonest first.
type timers []*Timer

func (h timers) next() Time {
	if len(h) == 0 {
		return Never
	}
	return h[0].at
}

func (h *timers) run(now Time) {
	for h.next() <= now {
		t := (*h)[0]
		t.Stop()
		t.fire()
	}
}

func (h timers) of(home *Home) (found []*Timer) {
	for _, t := range h {
		if t.home == home {
			found = append(found, t)
		}
	}
	return found
}

func (h *timers) move(t *Timer, to *timers) { heap.Push(to, heap.Remove(h, t.index)) }

func (h timers) Len() int           { return len(h) }
func (h timers) Less(i, j int) bool { return h[i].at < h[j].at }

func (h timers) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timers) Push(x any) {
	t := x.(*Timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timers) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return t
}
