package metrics

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// Log does nothing without a logger.
func Log(logger *slog.Logger, level slog.Level, msg string, args ...any) {
	if logger != nil {
		logger.Log(context.Background(), level, "fabricnet: "+msg, args...)
	}
}

// maxDeferred bounds the records that wait for a slow handler, since a peer can cause any number.
const maxDeferred = 1024

// A DeferredLog logs for callers that hold a lock. A handler is user code, and may block or call back.
type DeferredLog struct{ waiting atomic.Int32 }

// Warn logs on a goroutine of its own, or drops the record if too many wait.
func (l *DeferredLog) Warn(logger *slog.Logger, msg string, args ...any) {
	if logger == nil {
		return
	}
	if l.waiting.Add(1) > maxDeferred {
		l.waiting.Add(-1)
		return
	}
	go func() {
		defer l.waiting.Add(-1)
		Log(logger, slog.LevelWarn, msg, args...)
	}()
}

// A Throttle allows one event a minute. The zero value is ready to use.
type Throttle struct {
	mu   sync.Mutex
	last time.Time
}

// Allow reports whether an event may happen now.
func (t *Throttle) Allow() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last) < time.Minute {
		return false
	}
	t.last = time.Now()
	return true
}
