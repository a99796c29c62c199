package progress

import "time"

const (
	// A silent poll yields its P and its CPU at these intervals. Either yield can set Go's
	// idle threads searching for work, which costs more than a fast fabric's round trip.
	yieldPEvery, yieldCPUEvery = 50 * time.Microsecond, 100 * time.Microsecond

	// When other goroutines have written during a poll, so many polls begin with so many
	// yields of the P: the request is probably theirs to send. The row http-1 shows the need.
	eagerYields = 4

	// While yields of the P are dear, so is parking, and a silence may last so many limits. The row busy-upload shows the need.
	dearPatience = 4
)

// An action is what a poller does after a poll.
type action uint8

const (
	pollAgain action = iota
	yieldP           // to other goroutines
	yieldCPU         // to other threads
	stop
)

// A run is one spell of polling. It says what to do after each poll, and is told how long that took. It reads no clock.
type run struct {
	spin        *spin
	yields      *yields
	limit, gain time.Duration

	silentSince    Time
	given          time.Duration // the part of this silence in which others ran
	nextP, nextCPU Time
	gapCPU         time.Duration
	last           action
	promptYields   int // of the P, to make without a gap
}

// newRun takes the most silence to poll through, and what it is worth to be spared a sleep.
func newRun(sp *spin, y *yields, now Time, limit, gain time.Duration) run {
	r := run{spin: sp, yields: y, limit: limit, gain: gain, silentSince: now, nextP: now + yieldPEvery}
	if y.beginPoll() {
		r.promptYields = eagerYields
	}
	if !y.sharesCPU(now) {
		r.gapCPU = yieldCPUEvery
	}
	r.nextCPU = now + r.gapCPU
	return r
}

// next follows a poll, which may have found something. It is over if its waiter has been woken, and others may wait for this P.
func (r *run) next(now Time, found, over, others bool) action {
	if found && r.gapCPU > 0 && now > r.silentSince {
		r.yields.noteShared(r.last == yieldCPU)
	}
	mayYieldP := !r.yields.p.dear(now)
	switch {
	case found && !mayYieldP:
		r.endSilence(now, r.limit)
	case found:
		r.endSilence(now, r.gain)
	case !mayYieldP && now-r.silentSince < dearPatience*r.limit:
	case now-r.silentSince >= r.limit:
		r.endSilence(now, -penalty*r.limit)
		return stop
	}
	switch {
	case over || !r.spin.solvent() || others && !mayYieldP:
		r.endSilence(now, 0)
		return stop
	case mayYieldP && (found || others || r.promptYields > 0 || now >= r.nextP):
		return yieldP
	case !found && now >= r.nextCPU && !r.yields.cpu.dear(now):
		return yieldCPU
	}
	return pollAgain
}

// resume follows an action that lasted from start to end, during which other goroutines made so many writes.
func (r *run) resume(did action, start, end Time, writes int) {
	switch r.last = did; did {
	case yieldP:
		r.yields.noteP(start, end, writes)
		r.nextP, r.promptYields = end+yieldPEvery, max(r.promptYields-1, 0)
	case yieldCPU:
		r.yields.noteCPU(start, end, writes)
		r.nextCPU = end + r.gapCPU
	}
	if did != pollAgain && end-start > yieldTaken {
		r.given += end - start
	}
	if writes > 0 { // Only now can an answer be expected.
		r.yields.noteWrites()
		r.promptYields = eagerYields
		r.endSilence(end, 0)
	}
}

// endSilence charges the spin for it. One in which the thread was preempted counts as a whole limit, and no more.
func (r *run) endSilence(now Time, gain time.Duration) {
	r.spin.add(now, r.limit, gain-min(now-r.silentSince-r.given, r.limit))
	r.silentSince, r.given, r.nextCPU = now, 0, now+r.gapCPU
}
