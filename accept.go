package fabricnet

import (
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/session"
)

const (
	defaultBacklog = 4096
	drainTime      = 2 * time.Second
)

// An acceptQueue joins a listener's providers to its Accept calls.
type acceptQueue struct {
	cfg     Config
	network string
	backlog int
	limits  session.Limits
	// adopted is set by Adopt. Accept then goes on after Close, until no client is left that has connected.
	adopted   bool
	strangers throttle // for the log of clients that are not fabricnet

	mu        sync.Mutex
	changed   sync.Cond // on mu, for any change below
	ready     []accepted
	reserved  int      // fabric connections in handshake or in ready
	providers []string // those that were bound
	down      failures // those of them that have lost their device or address
	deadline  time.Time
	timer     *time.Timer
	calls     int  // of Accept, so far
	accepting int  // those of them that have not returned
	feeders   int  // providers with a backlog of their own that may yet offer a connection
	draining  bool // The providers have closed.
	closed    bool
}

// accepted is the result of one Accept call.
type accepted struct {
	conn     *Conn
	err      error
	reserved bool // it holds a place in the backlog
}

func newAcceptQueue(lc *ListenConfig, cfg Config, network string) *acceptQueue {
	q := &acceptQueue{cfg: cfg, network: network, backlog: lc.Backlog, limits: session.Limits{
		Conns: lc.MaxConns, ConnsPerHost: lc.MaxConnsPerHost, Endpoints: lc.MaxEndpoints, EndpointsPerHost: lc.MaxEndpointsPerHost,
	}}
	if q.backlog <= 0 {
		q.backlog = defaultBacklog
	}
	q.changed.L = &q.mu
	return q
}

func (q *acceptQueue) accept() (*Conn, error) {
	a := q.next()
	if a.err != nil {
		return nil, a.err
	}
	c := a.conn
	c.network = q.network
	accepts.add(c.info.Provider, "")
	log(q.cfg.Logger, slog.LevelDebug, "accepted", "provider", c.info.Provider, "local", c.local, "remote", c.remote)
	return c, nil
}

func (q *acceptQueue) next() accepted {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls++
	q.accepting++
	defer func() { q.accepting-- }()
	q.changed.Broadcast() // offerError may be waiting.
	for {
		switch {
		case q.closed, q.draining && len(q.ready)+q.reserved+q.feeders == 0:
			return accepted{err: net.ErrClosed}
		case !q.deadline.IsZero() && !time.Now().Before(q.deadline):
			return accepted{err: os.ErrDeadlineExceeded}
		case len(q.ready) > 0:
			a := q.ready[0]
			q.ready[0], q.ready = accepted{}, q.ready[1:]
			if a.reserved {
				q.reserved--
			}
			if !a.reserved || q.draining {
				q.changed.Broadcast() // offer may be waiting, or another Accept for the end.
			}
			return a
		}
		q.changed.Wait()
	}
}

func (q *acceptQueue) setDeadline(t time.Time) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return net.ErrClosed
	}
	if q.timer != nil {
		q.timer.Stop()
	}
	q.deadline = t
	if !t.IsZero() {
		// From here on the monotonic clock counts, as it does for the timer.
		now := time.Now()
		q.deadline = now.Add(t.Sub(now))
		q.timer = time.AfterFunc(t.Sub(now), func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.changed.Broadcast()
		})
	}
	return nil
}

// reserve takes a place in the backlog for a handshake. Then deliver or
// release must follow.
func (q *acceptQueue) reserve() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.reserved >= q.backlog {
		return false
	}
	q.reserved++
	return true
}

func (q *acceptQueue) release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reserved--
	q.changed.Broadcast()
}

// addFeeders counts the goroutines that call offer.
func (q *acceptQueue) addFeeders(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.feeders += n
	q.changed.Broadcast()
}

// deliver queues a connection that holds a reservation. It reports false if
// the listener has closed.
func (q *acceptQueue) deliver(c *Conn) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.push(accepted{conn: c, reserved: true})
}

// offer queues a connection from a provider that keeps a backlog of its own, once
// its previous one has been taken. It reports false if the listener has closed.
func (q *acceptQueue) offer(c *Conn) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.closed && slices.ContainsFunc(q.ready, func(a accepted) bool { return !a.reserved }) {
		q.changed.Wait()
	}
	return q.push(accepted{conn: c})
}

// offerError gives err to an Accept that has nothing else to return. To a later one
// it might be untrue, so otherwise it waits for that, and the provider tries again.
// It reports false if the listener has closed.
func (q *acceptQueue) offerError(err error) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.accepting > len(q.ready) {
		return q.push(accepted{err: err})
	}
	for calls := q.calls; !q.closed && q.calls == calls; {
		q.changed.Wait()
	}
	return !q.closed
}

func (q *acceptQueue) push(a accepted) bool {
	if q.closed {
		return false
	}
	if a.conn != nil {
		a.conn.accepted = true
		a.conn.list()
	}
	q.ready = append(q.ready, a)
	q.changed.Broadcast()
	return true
}

// serve adds a provider. With an error, it is not listening yet.
func (q *acceptQueue) serve(provider string, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.providers = append(q.providers, provider)
	if err != nil {
		q.down = append(q.down, failure{provider, err})
	} else {
		q.endOutage()
	}
}

// endOutage withdraws the error that told Accept that no provider serves.
func (q *acceptQueue) endOutage() {
	q.ready = slices.DeleteFunc(q.ready, func(a accepted) bool {
		_, outage := a.err.(outageError) //nolint:errorlint // setHealth queues it bare.
		return outage
	})
	q.changed.Broadcast() // offer may be waiting behind it.
}

// setHealth records that a provider cannot serve or, with a nil error, that it
// can again. Accept hears of it only when no other provider is left, because
// many accept loops stop at any error.
func (q *acceptQueue) setHealth(provider string, err error) {
	q.mu.Lock()
	was := len(q.down)
	q.down = slices.DeleteFunc(q.down, func(f failure) bool { return f.provider == provider })
	if err != nil {
		q.down = append(q.down, failure{provider, err})
	}
	if len(q.down) < len(q.providers) {
		q.endOutage()
	} else if len(q.ready) == 0 {
		q.push(accepted{err: outageError{err}})
	}
	now := len(q.down)
	q.mu.Unlock()

	if now > was {
		log(q.cfg.Logger, slog.LevelError, "stopped listening", "provider", provider, "reason", err)
	} else if now < was {
		log(q.cfg.Logger, slog.LevelInfo, "listening again", "provider", provider)
	}
}

func (q *acceptQueue) status() (serving []string, down failures) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, name := range q.providers {
		if !slices.ContainsFunc(q.down, func(f failure) bool { return f.provider == name }) {
			serving = append(serving, name)
		}
	}
	return serving, slices.Clone(q.down)
}

// drain follows the closing of the providers. It leaves Accept a while to take the
// connections that are left.
func (q *acceptQueue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.draining = true
	q.changed.Broadcast()
	time.AfterFunc(drainTime, q.close)
}

// close resets the connections that are waiting.
func (q *acceptQueue) close() {
	q.mu.Lock()
	ready := q.ready
	q.closed, q.ready = true, nil
	if q.timer != nil {
		q.timer.Stop()
	}
	q.changed.Broadcast()
	q.mu.Unlock()

	for _, a := range ready {
		if a.conn != nil {
			reset(a.conn)
		}
	}
}

// reset drops a connection that nobody has seen, so errors have no audience.
func reset(c *Conn) {
	_ = c.SetLinger(0)
	_ = c.Close()
}
