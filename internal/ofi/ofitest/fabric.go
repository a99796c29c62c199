// Package ofitest is a fake fabric, for the orderings and faults that providers
// will not produce on demand. It runs in a synctest bubble.
package ofitest

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Depth is the size of every endpoint's queues.
const Depth = 16

// A Fabric is a fabric on which nothing moves until the test says so.
type Fabric struct {
	// Flooded makes every poll find a full batch, of completions that are nobody's.
	Flooded atomic.Bool

	// SlowRegistration, if set before use, makes registering memory take time, so
	// that the test acts meanwhile. No lock may be held round that call then.
	SlowRegistration bool

	// These, if set before use, are the traits of those names.
	SendsArrive bool
	Rate        int
	// EventTime is how long it takes to read an event.
	EventTime atomic.Int64

	inject int
	epoch  time.Time
	// skew lets time pass for a goroutine that polls, which in a bubble it would not.
	skew atomic.Int64

	mu        sync.Mutex // It guards the domains and the endpoints too.
	endpoints uintptr
	faults    []string
}

// New returns a fabric that injects messages of up to the given size.
func New(inject int) *Fabric { return &Fabric{inject: inject, epoch: time.Now().Add(-time.Nanosecond)} }

// Now is the clock for all that uses the fabric.
func (f *Fabric) Now() time.Duration { return time.Since(f.epoch) + time.Duration(f.skew.Load()) }

// NewDomain returns a domain that is armed.
func (f *Fabric) NewDomain() *Domain {
	return &Domain{f: f, armed: true, wake: make(chan struct{}, 1), closed: make(chan struct{})}
}

// Connect returns the two ends of a connection between two domains.
func (f *Fabric) Connect(from, to *Domain) (a, b *Endpoint) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.endpoints += 2
	a = &Endpoint{d: from, id: f.endpoints - 1}
	b = &Endpoint{d: to, id: f.endpoints, peer: a}
	a.peer = b
	return a, b
}

// Faults lists what a real provider would not have forgiven.
func (f *Fabric) Faults() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.faults)
}

func (f *Fabric) faultf(format string, args ...any) {
	f.faults = append(f.faults, fmt.Sprintf(format, args...))
}
