package dial

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/fabricnet/fabricnet/internal/transport"
	"github.com/fabricnet/fabricnet/internal/wire"
)

const forever time.Duration = math.MaxInt64

// A race makes its attempts in order until one connects. It begins the next when
// one fails, or is overdue.
type race struct {
	attempts []*attempt
	// delay is the silence that makes an attempt overdue. If it is negative, none ever is.
	delay time.Duration
	// limit is the time that makes an attempt overdue, whatever it has spent that on.
	limit time.Duration
	// onThread is set if attempts must run on the caller's thread, and so one at a time.
	onThread bool
}

// An attempt is one of the ways in which a dial may connect.
type attempt struct {
	dial  func(context.Context) (transport.Conn, error)
	watch *stopwatch // to which dial reports
	// onlySilence is set if nothing but the full delay of silence makes the attempt overdue.
	onlySilence bool

	// Only the race's goroutine sets the rest.
	began        time.Time
	pausedBefore time.Duration // what watch read then
	share        time.Duration // of the time to the dial's deadline
	conn         transport.Conn
	err          error // why it failed, or why it did not come first
}

// final reports whether a refusal comes from the listener as a whole. Another
// provider or address would only get round it.
func final(err error) bool {
	_, holdsPort := errors.AsType[portHolderError](err)
	refusal, ok := errors.AsType[*wire.RejectedError](err)
	return holdsPort || ok && !refusal.ConcernsProvider()
}

func (a *attempt) decides() bool { return a.err == nil || final(a.err) }

// run returns the attempt that has connected or got a final refusal. It returns
// nil if all have failed, or if ctx has ended.
func (r race) run(ctx context.Context) *attempt {
	if len(r.attempts) == 1 || r.delay < 0 {
		return runEach(ctx, r.attempts)
	}
	if r.onThread {
		return r.runInTurns(ctx)
	}
	return r.runSideBySide(ctx)
}

// runEach lets each attempt take as long as it needs.
func runEach(ctx context.Context, attempts []*attempt) *attempt {
	for _, a := range attempts {
		if ctx.Err() != nil {
			break
		}
		a.begin(ctx, 1)
		a.conn, a.err = a.dial(ctx)
		if a.decides() {
			return a
		}
	}
	return nil
}

// runSideBySide lets an overdue attempt go on beside the next.
func (r race) runSideBySide(ctx context.Context) *attempt {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result)
	var newest *attempt // The newest attempt is forgotten once it has failed or is overdue.
	for waiting, running := r.attempts, 0; len(waiting) > 0 || running > 0; {
		if newest == nil && len(waiting) > 0 {
			newest = waiting[0]
			newest.begin(ctx, len(waiting))
			go newest.report(ctx, results)
			waiting = waiting[1:]
			running++
		}
		var due <-chan time.Time
		if len(waiting) > 0 {
			due = time.After(r.timeLeft(newest))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-due:
			if r.timeLeft(newest) == 0 {
				newest.err = r.lateness(newest)
				newest = nil
			}
		case res := <-results:
			a := res.attempt
			a.conn, a.err = res.conn, res.err
			if a.decides() {
				return a
			}
			if a == newest {
				newest = nil
			}
			running--
		}
	}
	return nil
}

type result struct {
	attempt *attempt
	conn    transport.Conn
	err     error
}

// report makes the attempt, and sends its result unless the race is over.
func (a *attempt) report(ctx context.Context, results chan<- result) {
	c, err := a.dial(ctx)
	select {
	case results <- result{a, c, err}:
	case <-ctx.Done():
		if err == nil {
			_ = c.Close() // No program has seen the connection.
		}
	}
}

// runInTurns interrupts an overdue attempt, and makes it again if all others fail.
func (r race) runInTurns(ctx context.Context) *attempt {
	var interrupted []*attempt
	last := len(r.attempts) - 1
	for i, a := range r.attempts[:last] {
		a.begin(ctx, len(r.attempts)-i)
		turn, endTurn := context.WithCancel(ctx)
		late := make(chan error)
		go func() {
			err := r.awaitLateness(turn, a)
			endTurn()
			late <- err
		}()
		a.conn, a.err = a.dial(turn)
		endTurn()
		lateness := <-late
		switch {
		case a.decides():
			return a
		case ctx.Err() != nil:
			return nil
		case lateness != nil:
			a.err = lateness
			interrupted = append(interrupted, a)
		}
	}
	return runEach(ctx, append([]*attempt{r.attempts[last]}, interrupted...))
}

// awaitLateness returns nil if ctx ends before a is overdue.
func (r race) awaitLateness(ctx context.Context, a *attempt) error {
	for r.timeLeft(a) > 0 {
		select {
		case <-time.After(r.timeLeft(a)):
		case <-ctx.Done():
			return nil
		}
	}
	return r.lateness(a)
}

// begin starts the clock of the first of n attempts that have yet to be made.
func (a *attempt) begin(ctx context.Context, n int) {
	a.began, a.share = time.Now(), shareOf(ctx, n)
	a.pausedBefore, _ = a.watch.read()
}

// shareOf returns one of n equal parts of the time that ctx has left.
func shareOf(ctx context.Context, n int) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline) / time.Duration(n)
	}
	return forever
}

// silence returns the time for which a has heard nothing, and what else it waits for now.
func (a *attempt) silence() (d time.Duration, pausedBy string) {
	paused, why := a.watch.read()
	return max(time.Since(a.began)-(paused-a.pausedBefore), 0), why
}

// timeLeft returns the least time until a is overdue, and zero once it is.
func (r race) timeLeft(a *attempt) time.Duration {
	silence, _ := a.silence()
	left := r.delay - silence
	if !a.onlySilence {
		left = min(left, min(r.limit, a.share)-time.Since(a.began))
	}
	if left <= 0 {
		return 0
	}
	return max(left, time.Millisecond) // The stopwatch may stand still just short of the end.
}

// lateness explains an overdue attempt.
func (r race) lateness(a *attempt) error {
	silence, pausedBy := a.silence()
	if pausedBy != "" {
		return lateError(fmt.Sprintf("not ready within %v: %s; a longer timeout or Dialer.FallbackDelay would wait for that",
			min(r.limit, a.share).Round(time.Millisecond), pausedBy))
	}
	if a.onlySilence {
		return silenceError(r.delay)
	}
	return silenceError(min(silence, r.delay, a.share))
}
