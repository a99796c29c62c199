package fabricnet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/wire"
)

const (
	// fallbackDelay is how long a provider may stay silent before the next
	// one is tried beside it.
	fallbackDelay = time.Second
	// deadPathMemory is how long a provider that stayed silent goes last.
	deadPathMemory = 10 * time.Second
)

var (
	errSilent    = fmt.Errorf("no answer within %v: check the fabric's link and routes to this host", fallbackDelay)
	errWasSilent = fmt.Errorf("passed over for %v after %w", deadPathMemory, errSilent)
)

// rejected reports whether a fabricnet listener turned the dial down. Another
// provider or address would only reach the same listener.
func rejected(err error) bool {
	_, ok := errors.AsType[*wire.RejectedError](err)
	return ok
}

// dial connects on the first provider that answers, and records why those
// listed before it did not.
func (r *route) dial(ctx context.Context) (*Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	fails := make(failures, len(r.providers))
	var order, last []int
	for i, p := range r.providers {
		fails[i] = failure{p.name(), p.check(ctx)}
		switch {
		case fails[i].err != nil:
		case deadPaths.has(r.path(p)):
			fails[i].err = errWasSilent
			last = append(last, i)
		default:
			order = append(order, i)
		}
	}

	c, winner, err := r.race(ctx, append(order, last...), fails)
	if err != nil {
		return nil, err
	}
	c.info.Skipped = fails[:winner].skips()
	for _, f := range fails[:winner] {
		if f.err == errSilent { //nolint:errorlint // errWasSilent must not renew the memory.
			deadPaths.add(deadPath{f.provider, r.remotes[0].Addr()})
		}
		level := slog.LevelWarn
		if unavailable(f.err) {
			level = slog.LevelInfo
		}
		fallbacks.add(f.provider)
		r.cfg.log(level, "fell back", "from", f.provider, "to", c.info.Provider, "remote", c.remote, "reason", f.err)
	}
	return c, nil
}

// race dials the providers at the indexes in order. It starts the next when
// one fails or stays silent, and leaves each one's error in fails.
func (r *route) race(ctx context.Context, order []int, fails failures) (*Conn, int, error) {
	type result struct {
		index int
		conn  *Conn
		err   error
	}
	if len(order) == 1 { // Nothing to race: spare the goroutine.
		i := order[0]
		c, err := r.dialEach(ctx, r.providers[i])
		if fails[i].err = err; err != nil {
			return nil, 0, fails.err()
		}
		return c, i, nil
	}

	attempts, cancel := context.WithCancel(ctx)
	defer cancel()
	results, done := make(chan result), make(chan struct{})
	defer close(done)
	for running := 0; running > 0 || len(order) > 0; {
		var silence <-chan time.Time
		if len(order) > 0 {
			i := order[0]
			order, fails[i].err, silence = order[1:], errSilent, time.After(fallbackDelay)
			running++
			go func() {
				c, err := r.dialEach(attempts, r.providers[i])
				select {
				case results <- result{i, c, err}:
				case <-done:
					if err == nil {
						_ = c.Close() // It lost the race, and nobody has seen it.
					}
				}
			}()
		}
		select {
		case <-silence:
		case res := <-results:
			if res.err == nil || rejected(res.err) || ctx.Err() != nil {
				return res.conn, res.index, res.err
			}
			fails[res.index].err = res.err
			running--
		}
	}
	return nil, 0, fails.err()
}

func (r *route) path(p carrier) deadPath { return deadPath{p.name(), r.remotes[0].Addr()} }

type deadPath struct {
	provider string
	host     netip.Addr
}

// deadPathSet remembers paths that stayed silent, so that only the first of
// many dials pays fallbackDelay.
type deadPathSet struct {
	mu    sync.Mutex
	until map[deadPath]time.Time
}

var deadPaths deadPathSet

func (s *deadPathSet) has(p deadPath) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	until, ok := s.until[p]
	return ok && time.Now().Before(until)
}

func (s *deadPathSet) add(p deadPath) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.until == nil {
		s.until = make(map[deadPath]time.Time)
	}
	now := time.Now()
	maps.DeleteFunc(s.until, func(_ deadPath, until time.Time) bool { return now.After(until) })
	s.until[p] = now.Add(deadPathMemory)
}
