package fabricnet

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// log does nothing without a logger.
func log(logger *slog.Logger, level slog.Level, msg string, args ...any) {
	if logger != nil {
		logger.Log(context.Background(), level, "fabricnet: "+msg, args...)
	}
}

// laterLogs bounds the records that wait for a slow handler. A peer can cause any number.
var laterLogs = make(chan struct{}, 1024)

// logLater is log for a caller that holds a lock, since a handler is user code.
func logLater(logger *slog.Logger, level slog.Level, msg string, args ...any) {
	if logger == nil {
		return
	}
	select {
	case laterLogs <- struct{}{}:
		go func() {
			defer func() { <-laterLogs }()
			log(logger, level, msg, args...)
		}()
	default:
	}
}

// A throttle allows one event a minute.
type throttle struct {
	mu   sync.Mutex
	last time.Time
}

func (t *throttle) allow() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last) < time.Minute {
		return false
	}
	t.last = time.Now()
	return true
}
