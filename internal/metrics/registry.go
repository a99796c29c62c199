// Package metrics keeps what an operator sees of a host: counts of events, the list
// of open connections, and the log.
package metrics

import (
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/transport"
)

// A Registry is the metrics of one host. The zero value is empty, and any goroutine may use it.
type Registry struct {
	Dials, Accepts, Refusals, DialFailures, Fallbacks, Resets, Failovers, Recoveries Tally
	// Log is for the events that happen under a lock.
	Log DeferredLog

	open sync.Map // transport.Conn to Entry
}

// An Entry is a connection, from its dial or its arrival in a backlog until it is closed.
type Entry struct {
	Conn     transport.Conn
	Accepted bool
	Skipped  transport.Failures // the providers that its dial passed over
	Opened   time.Time
}

// AddDialed lists a connection that a dial has returned.
func (r *Registry) AddDialed(c transport.Conn, skipped transport.Failures) {
	r.open.Store(c, Entry{Conn: c, Skipped: skipped, Opened: time.Now()})
}

// AddAccepted lists a connection that has reached a listener.
func (r *Registry) AddAccepted(c transport.Conn) {
	r.open.Store(c, Entry{Conn: c, Accepted: true, Opened: time.Now()})
}

// Remove takes a connection off the list, if it is there.
func (r *Registry) Remove(c transport.Conn) { r.open.Delete(c) }

// AnyOpen reports whether the list has a connection.
func (r *Registry) AnyOpen() bool {
	for range r.open.Range {
		return true
	}
	return false
}

// Open returns the list, in no order.
func (r *Registry) Open() (entries []Entry) {
	for _, entry := range r.open.Range {
		entries = append(entries, entry.(Entry))
	}
	return entries
}
