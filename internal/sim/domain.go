package sim

import (
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A domain wakes its sleeper only while it is armed, and only for what is new. The world's lock guards it.
type domain struct {
	process *Process
	spec    ofi.Spec
	key     uint64
	size    int // of its completion queue

	completions []ofi.Completion
	events      []ofi.Event
	newEvents   bool // Ready has yet to tell of one.
	users       int  // the endpoints and regions that are open
	regions     []*region
	broken      bool
	closed      bool

	armed, woken bool
	alarm        time.Duration
	changed      cond
}

func openDomain(p *Process, spec ofi.Spec, ops int) (ofi.Domain, error) {
	defer p.world.lock()()
	if p.lacks(Descriptors) {
		return nil, failure("fi_domain", syscall.EMFILE)
	}
	d := &domain{process: p, spec: spec, size: ops, armed: true, alarm: never}
	d.key = p.track(d)
	return d, nil
}

func (*domain) String() string { return "a domain" }
func (*domain) sever()         {}

// enter locks the world for a call on the domain.
func (d *domain) enter(call string) (leave func()) {
	w := d.process.world
	w.mu.Lock()
	if d.closed {
		w.faultf("%v called %s on a domain that it had closed", d.process, call)
	}
	return w.mu.Unlock
}

func (d *domain) Traits() ofi.Traits {
	onAdapter := !d.spec.KernelSockets
	return ofi.Traits{Inject: d.process.world.Inject, Pins: onAdapter, Sleeps: true, SendsArrive: onAdapter}
}

func (*domain) Explain(ofi.Completion) string { return "" }
func (*domain) Seal()                         {}

func (d *domain) Close() {
	defer d.enter("Close")()
	if d.users > 0 {
		d.process.world.faultf("%v closed a domain with %d endpoints or regions open", d.process, d.users)
	}
	d.closed = true
	d.process.untrack(d)
}

func (d *domain) addUsers(n int) { d.users += n }

func (d *domain) complete(c ofi.Completion) {
	if d.broken {
		return
	}
	if d.completions = append(d.completions, c); len(d.completions) > d.size {
		d.process.world.faultf("a completion queue of %v has overrun", d.process)
	}
	d.wake(false)
}

func (d *domain) breakQueue() {
	if !d.broken {
		d.broken = true
		d.completions = append(d.completions, ofi.Completion{Op: ofi.WholeQueue, Code: ofi.Code(syscall.EIO)})
		d.wake(false)
	}
}

func (d *domain) report(e ofi.Event) {
	d.events, d.newEvents = append(d.events, e), true
	d.wake(d.spec.ThreadSafe)
}

func (d *domain) wake(evenDisarmed bool) {
	if d.armed || evenDisarmed {
		d.woken = true
		d.changed.broadcast(d.process.world)
	}
}

func (d *domain) Poll(out []ofi.Completion) int {
	defer d.enter("Poll")()
	n := copy(out, d.completions)
	d.completions = d.completions[n:]
	return n
}

func (d *domain) Event() (e ofi.Event, ok bool) {
	defer d.enter("Event")()
	if len(d.events) == 0 {
		return e, false
	}
	e, d.events = d.events[0], d.events[1:]
	return e, true
}

func (d *domain) Arm() bool {
	defer d.enter("Arm")()
	d.armed = true
	return len(d.completions) == 0 && (d.spec.ThreadSafe || len(d.events) == 0)
}

func (d *domain) Disarm() {
	defer d.enter("Disarm")()
	d.armed = false
}

func (d *domain) Ready() (work, events bool) {
	defer d.enter("Ready")()
	if events = d.armed && len(d.events) > 0; d.spec.ThreadSafe {
		events, d.newEvents = d.newEvents, false
	}
	return events || d.armed && len(d.completions) > 0, events
}

func (d *domain) SetAlarm(t time.Time) {
	defer d.enter("SetAlarm")()
	d.alarm = d.process.world.at(t)
	d.changed.broadcast(d.process.world)
}

func (d *domain) Sleep(step func() bool) {
	for !step() && d.awaitWork() {
	}
}

// awaitWork reports false if the alarm comes first.
func (d *domain) awaitWork() bool {
	defer d.enter("Sleep")()
	for !d.woken {
		if d.process.world.Now() >= d.alarm {
			return false
		}
		d.changed.wait(d.process, d.key, d.alarm)
	}
	d.woken = false
	return true
}

// A region is registered memory. Its descriptor is its place in the domain's list, from 1.
type region struct {
	domain       *domain
	bytes        []byte
	desc         uintptr
	deregistered bool
}

func (d *domain) Register(size int) (ofi.Region, error) {
	defer d.enter("Register")()
	if d.process.lacks(Registrations) {
		return nil, failure("fi_mr_reg", syscall.ENOMEM)
	}
	r := &region{domain: d, bytes: make([]byte, size), desc: uintptr(len(d.regions) + 1)}
	d.regions = append(d.regions, r)
	r.count(1)
	return r, nil
}

func (r *region) count(n int) {
	r.domain.addUsers(n)
	if r.domain.Traits().Pins {
		r.domain.process.addPinned(int64(n * len(r.bytes)))
	}
}

// checkRegistered notes a fault if the provider is about to touch memory that it must not.
func (d *domain) checkRegistered(p ofi.Post) {
	if p.Desc == 0 || int(p.Desc) > len(d.regions) || d.regions[p.Desc-1].deregistered {
		d.process.world.faultf("%v has posted memory that is not registered, or no longer", d.process)
	}
}

func (r *region) Bytes() []byte { return r.bytes }
func (r *region) Desc() uintptr { return r.desc }

func (r *region) Deregister() {
	defer r.domain.enter("Deregister")()
	r.deregistered = true
	r.count(-1)
}

// Unmap spoils the memory, so that a use after it shows as wrong bytes.
func (r *region) Unmap() {
	clear(r.bytes)
	r.bytes = nil
}
