package sim

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// A Spec describes a process and its machine.
type Spec struct {
	Name string
	// Addr is the machine's address, on both cables. Several processes may have the same.
	Addr netip.Addr
	// Spare, if set, is the address of a second adapter, with cables of its own. It reaches those in its own /24.
	Spare netip.Addr
	// Procs is GOMAXPROCS, and the number of processors.
	Procs int
	// NoDevice is set if the machine has no RDMA device.
	NoDevice bool
	// NoProc is set if /proc is not mounted, so that tcp lets no control socket in at its port.
	NoProc bool
	// LoadTime is how long libfabric takes to load.
	LoadTime time.Duration
	// MemoryLimit is FABRICNET_MEMORY, and LockedLimit "ulimit -l". Zero means 1 GiB, and none.
	MemoryLimit, LockedLimit int64
}

// A Process is a host, and what its operating system knows of it.
type Process struct {
	Spec
	Host  *host.Host
	world *World
	id    uint64

	// The world's lock guards the rest.
	pauses    int
	held      []*sleeper // that would have gone on, but for a pause
	dead      bool
	shortages [numShortages]int
	pinned    int64
	open      []resource
	serial    uint64
}

// A resource is what the operating system closes when its process dies.
type resource interface {
	fmt.Stringer
	sever()
}

// A Shortage is something that a process can run out of for a while.
type Shortage int

// These are the shortages.
const (
	Descriptors   Shortage = iota // No endpoint or domain can be opened.
	Registrations                 // No memory can be registered.
	QueueRoom                     // Half of all sends are told to try again.
	numShortages
)

// Start starts a process. It does nothing until the scenario dials or listens with its Context.
func (w *World) Start(spec Spec) *Process {
	defer w.lock()()
	p := &Process{Spec: spec, world: w, id: uint64(len(w.processes) + 1)}
	w.processes = append(w.processes, p)
	epoch := time.Now().Add(-1 - w.upTo(time.Second))
	yield := func() { p.Sleep(0, 0) }
	p.Host = host.New(host.Machine{
		Runtime: progress.Runtime{
			Now:   func() progress.Time { return time.Since(epoch) },
			Procs: func() int { return spec.Procs }, CPUs: spec.Procs, YieldP: yield, YieldCPU: yield,
			BeforeLock: func(s *progress.Shard) { p.Sleep(s.ID()<<16, 0) },
		},
		System: system{p}, Sockets: sockets{p}, Control: controlNetwork{p}, Shared: sharedMemory{p}, Locks: locks{p},
	})
	p.Host.Budget.SetLimit(cmp.Or(spec.MemoryLimit, 1<<30))
	return p
}

func (p *Process) String() string { return p.Name }

func (p *Process) addrs() []netip.Addr {
	if p.Spare.IsValid() {
		return []netip.Addr{p.Addr, p.Spare}
	}
	return []netip.Addr{p.Addr}
}

// source returns the address from which the process reaches another.
func (p *Process) source(remote netip.Addr) netip.Addr {
	if netip.PrefixFrom(p.Spare, 24).Contains(remote) {
		return p.Spare
	}
	return p.Addr
}

// portsOf returns those that a listener takes.
func (p *Process) portsOf(addr netip.AddrPort, cable Cable) (ports []port) {
	for _, ip := range p.addrs() {
		if addr.Addr().IsUnspecified() || addr.Addr() == ip {
			ports = append(ports, port{addr: netip.AddrPortFrom(ip, addr.Port()), cable: cable})
		}
	}
	return ports
}

// Context returns the context with which the API dials and listens in this process.
func (p *Process) Context() context.Context { return host.NewContext(context.Background(), p.Host) }

// Sleep is [time.Sleep] for a goroutine of the process, which a pause prolongs. The key
// tells the goroutine from the process's others.
func (p *Process) Sleep(key uint64, d time.Duration) { p.world.sleep(newSleeper(p, key^p.id<<48, d)) }

// Pause is SIGSTOP. The machine's kernel and adapter go on working.
func (p *Process) Pause() (resume func()) {
	defer p.world.lock()()
	p.pauses++
	return func() {
		defer p.world.lock()()
		p.pauses--
		p.release()
	}
}

// holds keeps s if the process is paused.
func (p *Process) holds(s *sleeper) bool {
	if p.pauses == 0 || p.dead {
		return false
	}
	p.held = append(p.held, s)
	return true
}

func (p *Process) release() {
	for _, s := range p.held {
		p.world.arrive(s)
	}
	p.held = nil
}

// Kill is SIGKILL, as far as any other process can tell. Goroutines cannot be killed, so
// the process's own run on, cut off from the world, and the scenario has to close what it has open.
func (p *Process) Kill() {
	defer p.world.lock()()
	p.dead = true
	p.release()
	for _, r := range slices.Clone(p.open) {
		r.sever()
	}
}

// Dead reports whether the process has been killed.
func (p *Process) Dead() bool {
	defer p.world.lock()()
	return p.dead
}

// RunShort makes the process lack something until relieve is called.
func (p *Process) RunShort(s Shortage) (relieve func()) {
	defer p.world.lock()()
	p.shortages[s]++
	return func() {
		defer p.world.lock()()
		p.shortages[s]--
	}
}

func (p *Process) lacks(s Shortage) bool { return p.shortages[s] > 0 }

func (p *Process) addPinned(bytes int64) { p.pinned += bytes }

// BreakQueue makes one of the process's completion queues fail for good, if it has any.
func (p *Process) BreakQueue() {
	defer p.world.lock()()
	if domains := openOf[*domain](p); len(domains) > 0 {
		domains[p.world.rand.IntN(len(domains))].breakQueue()
	}
}

// BreakEndpoints makes all the process's libfabric endpoints fail, as the reset of an adapter does.
func (p *Process) BreakEndpoints() {
	p.endEndpoints(ofi.Event{Kind: ofi.Failed, Code: ofi.Code(syscall.EIO)})
}

// DisconnectEndpoints is BreakEndpoints for an adapter that reports what the exit of a peer would cause.
func (p *Process) DisconnectEndpoints() { p.endEndpoints(ofi.Event{Kind: ofi.Disconnected}) }

func (p *Process) endEndpoints(event ofi.Event) {
	defer p.world.lock()()
	for _, e := range openOf[*endpoint](p) {
		e.report(event)
		e.sever()
	}
}

// AddDevice gives the machine its RDMA devices after a start without.
func (p *Process) AddDevice() {
	defer p.world.lock()()
	p.NoDevice = false
}

// LoseAddress ends the process's passive endpoints, as a failover of a bond does.
func (p *Process) LoseAddress() {
	defer p.world.lock()()
	for _, l := range openOf[*passive](p) {
		l.sever()
	}
}

// Endpoints returns how many endpoints the process has open.
func (p *Process) Endpoints() int {
	defer p.world.lock()()
	return len(openOf[*endpoint](p)) + len(openOf[*unixSocket](p))
}

func openOf[R resource](p *Process) (found []R) {
	for _, r := range p.open {
		if r, ok := r.(R); ok {
			found = append(found, r)
		}
	}
	return found
}

// track returns a key that no other resource of the world has.
func (p *Process) track(r resource) (key uint64) {
	p.open = append(p.open, r)
	p.serial++
	return p.id<<32 | p.serial
}

func (p *Process) untrack(r resource) {
	p.open = slices.DeleteFunc(p.open, func(other resource) bool { return other == r })
}

// Holdings lists all that the process has not given back.
func (p *Process) Holdings() (held []string) {
	note := func(what string, n int64) {
		if n != 0 {
			held = append(held, fmt.Sprintf("%d %s", n, what))
		}
	}
	b := p.Host.Budget
	note("registered bytes", b.Registered.Total())
	note("endpoints that borrow", b.Registered.Borrowers())
	note("buffered bytes", b.Buffered.Used())
	note("listed connections", int64(len(p.Host.Registry.Open())))
	for _, counters := range p.Host.Shards.ReadCounters() {
		note("links", counters[progress.Links])
	}
	defer p.world.lock()()
	for _, r := range p.open {
		held = append(held, r.String())
	}
	return held
}

func (p *Process) checkForLeaks() {
	if held := p.Holdings(); len(held) > 0 {
		defer p.world.lock()()
		p.world.faultf("%v has leaked %s", p, strings.Join(held, ", "))
	}
}
