package stream

import (
	"slices"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// A step is what a write has to do without the lock, before it can go on.
type step uint8

const (
	writeOver step = iota
	goOn
	fillParcel
	gather
	awaitLink
)

// A write is the state of one call that writes. It offers its bytes to the link a part at a time.
type write struct {
	rest    pieces // that the link has yet to take
	offered int    // how many of those were in the offer at the last count
	written int
	err     error
	until   progress.Time

	// parcel has the first bytes of rest, and has yet to be offered. The offer may keep it until keepUntil.
	parcel    ep.Parcel
	keepUntil progress.Time
	// inParcel is set if rest is no copy of the parcel's bytes, but those themselves.
	inParcel bool
	charged  int // for a copy of those

	gathering progress.Gathering
}

// count notes what the link has taken, and reports whether that is anything.
func (w *write) count(o *offer) (moved bool) {
	taken := w.offered - o.len()
	w.rest.skip(taken)
	if w.written, w.offered = w.written+taken, o.len(); w.offered == 0 {
		w.withdraw(o)
	}
	return taken > 0
}

func (w *write) withdraw(o *offer) {
	o.withdraw()
	w.offered, w.keepUntil = 0, 0
}

func (w *write) offerPlain(o *offer) {
	o.make(w.rest.limit(lockedCopy), ep.Parcel{})
	w.offered = o.len()
}

// borrow reports whether there is a parcel to fill.
func (w *write) borrow(p ep.Parcel) bool {
	w.parcel = p
	return p.Buf != nil
}

func (w *write) offerParcel(o *offer, keepUntil progress.Time) {
	o.make(piecesOf(w.parcel.Payload(), nil), w.parcel)
	w.offered, w.parcel, w.keepUntil = o.len(), ep.Parcel{}, keepUntil
}

// leaveParcel goes on from ordinary memory.
func (w *write) leaveParcel(o *offer, quota *budget.Quota) {
	if w.inParcel {
		w.rest, w.inParcel, w.charged = piecesOf(slices.Clone(w.rest.first), nil), false, w.rest.len
		quota.Charge(w.charged)
	}
	w.withdraw(o)
	w.offerPlain(o)
}

func (w *write) gathers(g progress.Gathering, ok bool) bool {
	w.gathering = g
	return ok
}

// giveUp leaves the rest unwritten.
func (w *write) giveUp(o *offer) {
	w.withdraw(o)
	w.rest = pieces{}
	o.awaitTurn()
}

// end gives back all that the write holds.
func (w *write) end(o *offer, quota *budget.Quota) {
	w.withdraw(o)
	o.awaitRoom(false)
	if w.parcel.Buf != nil {
		w.parcel.Buf.Release()
	}
	if w.charged > 0 {
		quota.Charge(-w.charged)
	}
}
