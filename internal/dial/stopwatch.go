package dial

import (
	"fmt"
	"sync"
	"time"
)

// A stopwatch tells the time for which a provider's dial has heard nothing from
// the time that it has spent on work that is known to be under way.
type stopwatch struct {
	mu       sync.Mutex
	pauses   int           // under way
	pausedAt time.Time     // when the first of them began
	pausedBy string        // what the last of them is for
	paused   time.Duration // before pausedAt
}

// pause stops the silence from growing until resume is called.
func (w *stopwatch) pause(why string) (resume func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pauses == 0 {
		w.pausedAt = time.Now()
	}
	w.pauses++
	w.pausedBy = why
	return w.resume
}

func (w *stopwatch) resume() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pauses--
	if w.pauses == 0 {
		w.paused += time.Since(w.pausedAt)
	}
}

// read returns the length of all pauses so far, and the reason for the one under way, if any.
func (w *stopwatch) read() (paused time.Duration, why string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pauses > 0 {
		return w.paused + time.Since(w.pausedAt), w.pausedBy
	}
	return w.paused, ""
}

// A silenceError says for how long a provider's dial has heard nothing.
type silenceError time.Duration

func (e silenceError) Error() string {
	return fmt.Sprintf("no answer within %v: check the fabric's link and routes to this host", time.Duration(e).Round(time.Millisecond))
}

func (silenceError) Timeout() bool { return true }

// A lateError is another reason not to wait for a provider.
type lateError string

func (e lateError) Error() string { return string(e) }
func (lateError) Timeout() bool   { return true }
