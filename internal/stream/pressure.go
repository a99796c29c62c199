package stream

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A reviewer moves window from streams that do not use it to those that wait for it.
// It runs only while some do, and then once in reviewPeriod at most.
type reviewer struct {
	streams sync.Map // The keys are the streams that hold a window.

	wanting atomic.Bool // A stream has got less than it asked for.
	due     atomic.Bool // A review is scheduled.
}

// windowsScarce reports whether a stream that asks for the initial window would get less.
func (s *Stream) windowsScarce() bool {
	return s.shared.budget.Windows.Share(0, budget.Unread) < wire.InitialWindow
}

func (r *reviewer) add(s *Stream)    { r.streams.Store(s, nil) }
func (r *reviewer) remove(s *Stream) { r.streams.Delete(s) }

// felt follows a stream's getting less than it asked for.
func (r *reviewer) felt() {
	r.wanting.Store(true)
	r.schedule()
}

// eased follows a refund, or a change of the limit.
func (r *reviewer) eased() {
	if r.wanting.Load() {
		r.schedule()
	}
}

func (r *reviewer) schedule() {
	if !r.due.Swap(true) {
		time.AfterFunc(reviewPeriod, r.review)
	}
}

// oldestFirst spares a review the map's random order, with which no simulation would replay.
func (r *reviewer) oldestFirst() (streams []*Stream) {
	for key := range r.streams.Range {
		streams = append(streams, key.(*Stream))
	}
	slices.SortFunc(streams, func(a, b *Stream) int { return cmp.Compare(a.serial, b.serial) })
	return streams
}

func (r *reviewer) review() {
	r.wanting.Store(false)
	r.due.Store(false)
	starved, again := false, false
	for _, s := range r.oldestFirst() {
		s.shard.Lock()
		switch {
		case !s.receiving():
		case s.starved():
			r.wanting.Store(true) // That comes first, so that no refund goes unnoticed.
			starved = !s.widen() || starved
		case s.windowsScarce():
			again = s.reclaim() || again
		}
		s.settleWindow()
		s.shard.Unlock()
	}
	if starved && again { // Windows may fall idle, and nothing would say so.
		r.schedule()
	}
}

// starved reports whether the peer waits for a small window that it has used up.
func (s *Stream) starved() bool { return s.windowFull && s.belowBase() && s.granted == s.received }
