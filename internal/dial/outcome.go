package dial

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These methods explain, count and remember how a dial has ended.

// A lateError is why a step was not waited for any longer.
type lateError struct {
	text    string
	silence time.Duration // It is zero if the time went on something else.
}

func (e lateError) Error() string { return e.text }
func (lateError) Timeout() bool   { return true }

func silent(d time.Duration) error {
	return lateError{fmt.Sprintf("no answer within %v: check the fabric's link and routes to this host", d.Round(time.Millisecond)), d}
}

// A vetoError is the error of the program's Control function. It hides that, which no step must take for its own.
type vetoError struct{ err error }

func (e vetoError) Error() string { return e.err.Error() }

// errBacklog is no ECONNREFUSED, since TCP would only time out.
var errBacklog = fmt.Errorf("%w: %s", wire.ErrBacklog, wire.BacklogRemedy)

// A timeoutError is the end of a dial's time, and what that went on.
type timeoutError struct{ end, why error }

func (e timeoutError) Error() string   { return fmt.Sprintf("%v: %v", e.end, e.why) }
func (e timeoutError) Unwrap() []error { return []error{e.end, e.why} }
func (timeoutError) Timeout() bool     { return true }
func (timeoutError) Temporary() bool   { return true }

func (r *route) timedOut(end error) error {
	if r.outlasted == nil || !netutil.IsTimeout(end) {
		return end
	}
	return timeoutError{end, r.outlasted}
}

// failures returns each provider's reason, which is nil for one that has not been tried.
func (r *route) failures() transport.Failures {
	fails := make(transport.Failures, len(r.providers))
	for i, p := range r.providers {
		err := r.absent[i]
		for _, s := range r.steps {
			if s.provider == p && s.err != nil {
				err = mostTelling(err, s.err)
			}
		}
		fails[i] = transport.Failure{Provider: p.Traits().Name, Err: err}
	}
	return fails
}

// mostTelling picks among the errors of two addresses. It is the first, as in
// package net, unless the second address got further.
func mostTelling(first, second error) error {
	if first == nil || provider.IsUnavailable(first) || rejected(second) && !rejected(first) {
		return second
	}
	return first
}

// rejected reports whether a fabricnet listener has turned the dial down.
func rejected(err error) bool {
	_, ok := errors.AsType[*wire.RejectedError](err)
	return ok
}

// failure is the error of a dial whose steps have all failed. Where TCP was tried, the
// fabrics that were only passed over have nothing to add.
func (r *route) failure() error {
	var fails transport.Failures
	for _, f := range r.failures() {
		if veto, ok := errors.AsType[vetoError](f.Err); ok {
			return veto.err
		}
		if _, late := errors.AsType[lateError](f.Err); f.Err != nil && (!late || !r.hasKernel()) {
			fails = append(fails, f)
		}
	}
	return fails.Err()
}

// noteFailure follows a dial that has failed. The listener may be back with its fabrics by the next,
// and so may its host, unless that is up and refuses.
func (r *route) noteFailure(err error) {
	for _, f := range r.failures() {
		if f.Err != nil {
			r.dialer.registry.DialFailures.Add(f.Provider, metrics.FailureCause(f.Err))
		}
	}
	for _, s := range r.steps {
		switch at := r.place(s); {
		case netutil.IsTimeout(err), errors.Is(err, syscall.EHOSTUNREACH):
			r.dialer.memory.forget(at, at.host())
		case !errors.Is(err, syscall.ECONNREFUSED):
		case unanswered(s.err):
			r.remember(s)
		default:
			r.dialer.memory.forget(at)
		}
	}
}

func (r *route) remember(s *step) {
	if !s.shunned && !r.sharesPort(s.provider) { // Later dials must not take a slow listener there for a plain one.
		r.dialer.memory.note(r.place(s), s.err, s.provider.Traits().CrossesLinks)
	}
}

// noteSuccess follows a dial that has connected, and returns why the providers before c's did not carry it.
func (r *route) noteSuccess(c transport.Conn) (skipped transport.Failures) {
	for _, s := range r.steps {
		if s.err == nil {
			if !transport.IsKernel(s.provider) {
				r.dialer.memory.noteReached(r.place(s))
			}
			break
		}
		r.remember(s)
	}
	return r.failuresBefore(c.Label().Provider)
}

func (r *route) failuresBefore(name string) transport.Failures {
	fails := r.failures()
	return fails[:slices.IndexFunc(fails, func(f transport.Failure) bool { return f.Provider == name })]
}

// reportFallbacks runs the program's logger.
func (r *route) reportFallbacks(label *transport.Label, skipped transport.Failures) {
	for _, f := range skipped {
		level := slog.LevelWarn
		if provider.IsUnavailable(f.Err) {
			level = slog.LevelInfo
		}
		r.dialer.registry.Fallbacks.Add(f.Provider, metrics.FailureCause(f.Err))
		metrics.Log(r.request.Logger, level, "fell back", "from", f.Provider, "to", label.Provider, "remote", label.Remote, "reason", f.Err)
	}
}
