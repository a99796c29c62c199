package listen

import (
	"log/slog"
	"slices"
	"sync"

	"github.com/fabricnet/fabricnet/internal/backlog"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// health knows which of a listener's bound providers serve now.
type health struct {
	queue  *backlog.Queue
	logger *slog.Logger

	mu    sync.Mutex // The mutex comes before the queue's.
	bound []string
	down  transport.Failures // those that have lost their device or address, or wait for their port or adapter
}

// add records a provider that has been bound. With an error, it is not listening yet.
func (h *health) add(name string, notYet error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.bound = append(h.bound, name)
	if notYet != nil {
		h.down = append(h.down, transport.Failure{Provider: name, Err: notYet})
	} else {
		h.queue.EndOutage()
	}
}

// remove forgets a provider that has closed.
func (h *health) remove(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.bound = slices.DeleteFunc(h.bound, func(other string) bool { return other == name })
	h.down = slices.DeleteFunc(h.down, func(f transport.Failure) bool { return f.Provider == name })
}

// set records that a provider cannot serve or, with a nil error, that it can again. Accept
// hears of an outage only when no other provider is left, because many accept loops stop at any error.
func (h *health) set(name string, err error) {
	h.mu.Lock()
	was := len(h.down)
	h.down = slices.DeleteFunc(h.down, func(f transport.Failure) bool { return f.Provider == name })
	if err != nil {
		h.down = append(h.down, transport.Failure{Provider: name, Err: err})
	}
	now := len(h.down)
	if now < len(h.bound) {
		h.queue.EndOutage()
	} else {
		h.queue.ReportOutage(err)
	}
	h.mu.Unlock()

	if now > was {
		metrics.Log(h.logger, slog.LevelError, "stopped listening", "provider", name, "reason", err)
	} else if now < was {
		metrics.Log(h.logger, slog.LevelInfo, "listening again", "provider", name)
	}
}

func (h *health) status() (serving []string, down transport.Failures) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range h.bound {
		if !slices.ContainsFunc(h.down, func(f transport.Failure) bool { return f.Provider == name }) {
			serving = append(serving, name)
		}
	}
	return serving, slices.Clone(h.down)
}
