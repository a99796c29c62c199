package progress

import "time"

// A Spin learns whether polling pays for one kind of wait. It reads no clock.
//
// It keeps a balance of time: a spin that finds something earns a little, and
// one that gives up loses what it burnt. Waits sit out while there is a debt.
// So no pattern of traffic can make it waste much more than a wake-up would cost.
type Spin struct {
	limit    time.Duration
	balance  time.Duration
	lastWait Time
	lively   bool  // The last two waits were close together.
	eager    uint8 // the waits that are still to begin by yielding the P
}

// NewSpin returns a Spin that polls through a silence of limit at most, and
// never if that is not above zero.
func NewSpin(limit time.Duration) Spin { return Spin{limit: min(limit, time.Second)} }

// Limit returns what NewSpin was given, within reason.
func (sp *Spin) Limit() time.Duration { return sp.limit }

// solvent reports whether the next wait would poll.
func (sp *Spin) solvent() bool { return sp.limit > 0 && sp.balance >= 0 }

// due is called for each wait, and reports whether it should poll.
func (sp *Spin) due(now Time, y *yields) bool {
	sp.lively, sp.lastWait = now-sp.lastWait < livelyPeriod, now
	switch {
	case sp.solvent():
		return true
	case y.p.dear(now):
		sp.earn(sp.limit / dearRestShare)
	default:
		sp.earn(sp.limit / restShare)
	}
	return false
}

func (sp *Spin) earn(d time.Duration) { sp.balance = min(sp.balance+max(d, 1), maxSavings*sp.limit) }

// patience returns the silence that a spin may poll through.
func (sp *Spin) patience(now Time, y *yields, crowded bool) time.Duration {
	switch {
	case y.p.dear(now): // To park is to queue behind computing goroutines.
		return sp.limit
	case y.cpu.dear(now): // It would keep the CPU from others, and a sleeper gets it back sooner.
		return sp.limit / dearShare
	case y.contended(now): // It yields at every poll, so it takes only time that nobody wants.
		return sp.limit
	case sp.lively || crowded:
		return sp.limit / livelyShare
	}
	return sp.limit / quietShare
}

// An action is what a poller does after a poll.
type action uint8

const (
	pollAgain action = iota
	yieldP           // to other goroutines
	yieldCPU         // to other threads
	stop
)

// A run is one spell of polling. It says what to do after each poll, and is
// told how long that took. It reads no clock.
type run struct {
	spin     *Spin
	yields   *yields
	patience time.Duration

	silentSince Time
	given       time.Duration // the part of this silence in which others ran

	gapP, gapCPU   time.Duration // between yields; a gapCPU of zero means at every poll
	nextP, nextCPU Time
	// promptYields are yields of the P to make without a gap. A write by another
	// goroutine renews them to maxPromptYields.
	promptYields, maxPromptYields int
	yieldedCPU                    bool // That was the last action.
}

// begin starts a run. On a crowded shard, many waiters depend on it.
func (sp *Spin) begin(now Time, y *yields, crowded bool) run {
	r := run{spin: sp, yields: y, patience: sp.patience(now, y, crowded), silentSince: now}
	if !crowded { // Otherwise it yields whenever it has woken somebody, which is enough.
		r.maxPromptYields = eagerYields
	}
	if sp.eager > 0 {
		sp.eager--
		r.promptYields = r.maxPromptYields
	}
	r.gapP = min(yieldPEvery, r.patience/2)
	shared := y.takeShared()
	if !shared && !y.contended(now) {
		r.gapCPU = min(yieldCPUEvery, r.patience/2)
	}
	r.nextP, r.nextCPU = min(now+r.gapP, y.yieldedPAt+longRun), now+r.gapCPU
	return r
}

// next follows a poll that did not end the wait. It may have found something
// all the same, and there may be others that wait for this P or for the lock.
func (r *run) next(now Time, found, others bool) action {
	if found {
		r.succeed(now)
	}
	r.yieldedCPU = false
	mayYieldP := !r.yields.p.dear(now)
	switch {
	case now-r.silentSince >= r.patience:
		r.fail(now)
		return stop
	case others && !mayYieldP:
		return stop
	case mayYieldP && (others || r.promptYields > 0 || now >= r.nextP):
		return yieldP
	case !found && now >= r.nextCPU && !r.yields.cpu.dear(now):
		return yieldCPU
	}
	return pollAgain
}

// resume follows an action that lasted from start to end, during which other
// goroutines asked for so many flushes.
func (r *run) resume(did action, start, end Time, flushes int) {
	switch did {
	case yieldP:
		r.yields.noteP(start, end, flushes)
		r.nextP, r.promptYields = end+r.gapP, max(r.promptYields-1, 0)
	case yieldCPU:
		r.yields.noteCPU(start, end, flushes)
		r.nextCPU, r.yieldedCPU = end+r.gapCPU, true
	}
	if did != pollAgain && end-start > yieldTaken {
		r.given += end - start
	}
	if flushes > 0 { // Only now can an answer be expected.
		r.spin.eager, r.promptYields = eagerWaits, r.maxPromptYields
		r.endSilence(end)
	}
}

// succeed follows a poll that found something.
func (r *run) succeed(now Time) {
	if r.yields.p.dear(now) {
		r.spin.earn(r.spin.limit)
	} else {
		r.spin.earn(r.spin.limit / gainShare)
	}
	if r.gapCPU > 0 && now > r.silentSince {
		r.yields.noteShared(r.yieldedCPU)
	}
	r.endSilence(now)
}

// fail ends a run that has found nothing since its silence began.
func (r *run) fail(now Time) { r.spin.balance -= max(now-r.silentSince-r.given, 0) }

func (r *run) endSilence(now Time) { r.silentSince, r.given, r.nextCPU = now, 0, now+r.gapCPU }
