package progress

import (
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/copier"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// Config describes a shard.
type Config struct {
	Provider *provider.Provider
	Device   string
	// Domain becomes the shard's. It must have room for Size slots: see [Ops].
	// A shard that does not use libfabric has only Queues, and its pool stays empty.
	Domain ofi.Domain
	Queues Queues
	Size   int
	// Expecting, if set, reports whether a completion is due that no wake-up will announce.
	Expecting func() bool
}

// Queues are what a shard polls and sleeps on. [ofi.Domain] describes the methods.
type Queues interface {
	Poll(out []ofi.Completion) int
	Event() (ofi.Event, bool)
	Arm() bool
	Disarm()
	Ready() (work, events bool)
	Sleep(step func() bool)
	SetAlarm(time.Time)
	Close()
}

// Ops returns the number of operations that a domain needs for so many slots.
func Ops(p *provider.Provider, slots int) int { return slots * 2 * p.Spec.Depth }

// A Shard is one domain, its pool, and its members behind one lock.
type Shard struct {
	provider  *provider.Provider
	device    string
	id        uint64
	queues    Queues
	domain    ofi.Domain
	size      int // the most slots
	expecting func() bool
	set       *Set
	copier    copier.Copier
	group     *group
	reserved  int  // Slots that are taken or promised. group.mu guards it.
	excluded  bool // It takes no more members. group.mu guards it.
	gone      chan struct{}

	contenders atomic.Int32 // goroutines that wait for the lock
	mu         mutex        // It guards all below.
	// woken lists the waiters to unpark when the lock is released, up to lastWoken.
	woken, lastWoken *Waiter

	pool     *ring.Pool
	counters Counters
	failure  error // of the completion queue

	slots      []*Slot
	freeSlots  ring.Ring[int] // They are reused last, so that a stale completion finds nobody.
	byEndpoint map[uintptr]*Slot
	dirty      ring.Ring[*Slot] // to flush
	refused    []*Slot          // to flush after the next poll
	chores     chores

	posts       []ofi.Post
	completions [64]ofi.Completion
	polledAt    Time // when a poll last found something
	armed       bool // A completion wakes the shard's goroutine.
	pollDue     bool // There may be work that no wake-up announces.

	poller  poller
	sleeper sleeper
	timers  timers
	idle    Timer

	active          int  // members that have to be served at once
	idleSince       Time // It is zero while the shard needs its goroutine.
	retired, closed bool
}

func newShard(set *Set, cfg Config) *Shard {
	s := &Shard{
		provider: cfg.Provider, device: cfg.Device, id: set.opened.Add(1), queues: cfg.Queues, domain: cfg.Domain,
		size: cfg.Size, expecting: cfg.Expecting, set: set, gone: make(chan struct{}), armed: true,
		byEndpoint: make(map[uintptr]*Slot), posts: make([]ofi.Post, cfg.Provider.Spec.Depth),
	}
	pins := false
	if s.domain != nil {
		s.queues, pins = s.domain, s.domain.Traits().Pins
	}
	s.chores.turn = make(chan struct{}, 1)
	s.pool = ring.NewPool(memory{s}, &set.budget.Registered, pins)
	s.sleeper = sleeper{queues: s.queues, now: set.runtime.Now, awake: true, alarm: Never}
	home := s.NewHome()
	s.idle, s.chores.again = home.NewTimer(s.onIdle), home.NewTimer(s.ReadEventsSoon)
	return s
}

// ID tells the shard from the others of its host. It needs no lock.
func (s *Shard) ID() uint64 { return s.id }

// Provider returns the shard's provider.
func (s *Shard) Provider() *provider.Provider { return s.provider }

// Device names the shard's adapter, if it has one.
func (s *Shard) Device() string { return s.device }

// Domain returns the shard's domain, whose calls the lock serializes.
func (s *Shard) Domain() ofi.Domain { return s.domain }

// Pool returns the shard's registered memory. It needs no lock.
func (s *Shard) Pool() *ring.Pool { return s.pool }

// Budget returns the host's. It needs no lock.
func (s *Shard) Budget() *budget.Budget { return s.set.budget }

// Copier returns what fills the pool's buffers, if another process reads them in place. It needs no lock.
func (s *Shard) Copier() *copier.Copier { return &s.copier }

// Posts returns room to describe n operations, up to the provider's depth.
// All members share it, so it is good only until the lock is released.
func (s *Shard) Posts(n int) []ofi.Post { return s.posts[:n] }
