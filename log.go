package fabricnet

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

func (c *Config) log(level slog.Level, msg string, args ...any) {
	if c.Logger != nil {
		c.Logger.Log(context.Background(), level, "fabricnet: "+msg, args...)
	}
}

// laterLogs bounds the records that wait for a slow handler. A peer can cause any number.
var laterLogs = make(chan struct{}, 1024)

// logLater is log for a caller that holds a lock, since a handler is user code.
func (c *Config) logLater(level slog.Level, msg string, args ...any) {
	if c.Logger == nil {
		return
	}
	select {
	case laterLogs <- struct{}{}:
		go func() {
			defer func() { <-laterLogs }()
			c.log(level, msg, args...)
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
