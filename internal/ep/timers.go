package ep

import (
	"container/heap"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// linkTimers is a heap of the links that are due a tick, soonest first, so
// that a tick costs nothing for the thousands that are not.
type linkTimers []*Link

func (t linkTimers) Len() int           { return len(t) }
func (t linkTimers) Less(i, j int) bool { return t[i].due < t[j].due }

func (t linkTimers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].timerIndex, t[j].timerIndex = i, j
}

func (t *linkTimers) Push(x any) {
	l := x.(*Link)
	l.timerIndex = len(*t)
	*t = append(*t, l)
}

func (t *linkTimers) Pop() any {
	last := len(*t) - 1
	l := (*t)[last]
	(*t)[last], *t = nil, (*t)[:last]
	return l
}

// Schedule asks for a Stream.Tick in d, unless one is due sooner.
func (l *Link) Schedule(d time.Duration) {
	e := l.e
	at := progress.Coarse(e.shard.Now(), d)
	if l.closed || at >= l.due {
		return
	}
	l.unschedule()
	l.due = at
	heap.Push(&e.timers, l)
	e.slot.Schedule(at)
}

func (l *Link) unschedule() {
	if l.due != progress.Never {
		heap.Remove(&l.e.timers, l.timerIndex)
		l.due = progress.Never
	}
}

func (e *Endpoint) tickLinks(now progress.Time) {
	for len(e.timers) > 0 && e.state == open {
		l := e.timers[0]
		if l.due > now {
			e.slot.Schedule(l.due)
			return
		}
		l.unschedule()
		switch {
		case l.stream != nil:
			l.stream.Tick(now)
		case l.opening.Overdue():
			l.Reset(wire.ErrNoAnswer)
		default:
			l.Schedule(wire.HandshakeTimeout)
		}
	}
}
