package progress

import (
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

// A Shard is one domain, its pool and its members, behind one lock.
type Shard struct {
	provider   *provider.Provider
	device     string
	id         uint64
	queues     Queues
	domain     ofi.Domain
	size       int // the most slots
	opsPerSlot int
	expecting  func() bool
	set        *Set
	runtime    *Runtime
	clock      func() Time
	copier     copier.Copier
	group      *group
	reserved   int  // Slots that are taken or promised. group.mu guards it.
	excluded   bool // It takes no more members. group.mu guards it.

	mu         mutex // It guards all below.
	pool       *ring.Pool
	slots      []*Slot
	freeSlots  ring.Ring[int] // They are reused last, so that a stale completion finds nobody.
	byEndpoint map[uintptr]*Slot
	counters   Counters
	failure    error // of the completion queue

	dirty   ring.Ring[*Slot] // to flush
	refused []*Slot          // to flush after the next poll
	ending  []*Slot          // to drain and close

	// dialing counts the dials in handshake, and orphans the failures that
	// the provider has reported without saying whose they are.
	dialing, orphans int
	orphanCode       ofi.Code

	posts       []ofi.Post
	completions [64]ofi.Completion
	polledAt    Time // when a poll last found something
	eventsAt    Time // when events were last read, or found to be none
	pollDue     bool // There may be work that no wake-up announces.
	eventsDue   bool // There may be events to read.

	due    Time // the earliest timer
	trimAt Time
	// stocking is set while a goroutine registers memory for the pool.
	stocking bool

	engine
	dormancy
	retirement
}

func newShard(set *Set, cfg Config) *Shard {
	s := &Shard{
		provider: cfg.Provider, device: cfg.Device, id: set.opened.Add(1), queues: cfg.Queues, domain: cfg.Domain,
		size: cfg.Size, opsPerSlot: Ops(cfg.Provider, 1), expecting: cfg.Expecting, set: set, runtime: &set.runtime, clock: set.runtime.Now,
		byEndpoint: make(map[uintptr]*Slot), posts: make([]ofi.Post, cfg.Provider.Spec.Depth),
		due: Never, trimAt: Never, retirement: retirement{retireAt: Never},
		engine: engine{wakeUps: true, alarm: Never}, dormancy: dormancy{dormantAt: Never},
	}
	pins := false
	if s.domain != nil {
		s.queues, pins = s.domain, s.domain.Traits().Pins
	}
	s.pool = ring.NewPool(memory{s}, &set.budget.Registered, pins)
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

// Pool returns the shard's registered memory, which the lock guards.
func (s *Shard) Pool() *ring.Pool { return s.pool }

// Budget returns the host's. It needs no lock.
func (s *Shard) Budget() *budget.Budget { return s.set.budget }

// Copier returns what fills the pool's buffers, if another process reads them in place. It needs no lock.
func (s *Shard) Copier() *copier.Copier { return &s.copier }

// Posts returns room to describe n operations, up to the provider's depth.
// All members share it, so it is good only until the lock is released.
func (s *Shard) Posts(n int) []ofi.Post { return s.posts[:n] }
