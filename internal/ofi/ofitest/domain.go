package ofitest

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A Domain wakes its sleeper only on an edge. Its events come as those of a thread-safe one do.
type Domain struct {
	ofi.Domain

	newEvents bool // Ready has yet to tell of one.

	f      *Fabric
	cq     []ofi.Completion
	eq     []ofi.Event
	armed  bool
	arms   int
	alarm  time.Time
	edge   bool
	wake   chan struct{}
	closed chan struct{}
}

func (d *Domain) complete(c ofi.Completion) { d.cq = append(d.cq, c); d.signal(d.armed) }
func (d *Domain) event(e ofi.Event)         { d.eq, d.newEvents = append(d.eq, e), true; d.signal(true) }

func (d *Domain) signal(edge bool) {
	d.edge = d.edge || edge
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

func (d *Domain) lock() func() {
	d.f.mu.Lock()
	return d.f.mu.Unlock
}

func (d *Domain) Traits() ofi.Traits {
	return ofi.Traits{Inject: d.f.inject, Sleeps: true, SendsArrive: d.f.SendsArrive, Rate: d.f.Rate}
}

func (d *Domain) Close() { close(d.closed) }

// Closed is closed when the domain is.
func (d *Domain) Closed() <-chan struct{} { return d.closed }

type region []byte

func (d *Domain) Register(size int) (ofi.Region, error) {
	if d.f.SlowRegistration {
		time.Sleep(time.Microsecond)
	}
	return make(region, size), nil
}

func (r region) Bytes() []byte { return r }
func (region) Desc() uintptr   { return 0 }

// Unmap spoils the memory, so that a use after it shows as wrong bytes.
func (r region) Unmap()    { clear(r) }
func (region) Deregister() {}

func (d *Domain) Poll(out []ofi.Completion) int {
	defer d.lock()()
	select {
	case <-d.closed:
		d.f.faultf("a closed domain was polled")
	default:
	}
	flooded := d.f.Flooded.Load()
	if !d.armed || flooded {
		d.f.skew.Add(int64(10 * time.Microsecond))
	} else {
		d.f.skew.Add(int64(100 * time.Nanosecond))
	}
	n := copy(out, d.cq)
	d.cq = d.cq[n:]
	for ; flooded && n < len(out); n++ {
		out[n] = ofi.Completion{Op: -1}
	}
	return n
}

func (d *Domain) Explain(ofi.Completion) string { return "" }

func (d *Domain) Event() (e ofi.Event, ok bool) {
	time.Sleep(time.Duration(d.f.EventTime.Load()))
	defer d.lock()()
	if len(d.eq) == 0 {
		return e, false
	}
	e, d.eq = d.eq[0], d.eq[1:]
	return e, true
}

func (d *Domain) Arm() bool {
	defer d.lock()()
	d.armed = true
	d.arms++
	return len(d.cq) == 0
}

// Arms returns how often Arm has been called.
func (d *Domain) Arms() int {
	defer d.lock()()
	return d.arms
}

func (d *Domain) Disarm() {
	defer d.lock()()
	d.armed = false
}

func (d *Domain) Ready() (work, events bool) {
	defer d.lock()()
	events, d.newEvents = d.newEvents, false
	return events || d.armed && len(d.cq) > 0, events
}

func (d *Domain) SetAlarm(t time.Time) {
	defer d.lock()()
	d.alarm = t
	d.signal(false)
}

func (d *Domain) Sleep(step func() bool) {
	for edge := true; !edge || !step(); {
		unlock := d.lock()
		alarm := d.alarm
		edge, d.edge = d.edge, false
		unlock()
		if edge {
			continue
		}
		var due <-chan time.Time
		if !alarm.IsZero() {
			due = time.After(time.Until(alarm))
		}
		select {
		case <-d.wake:
		case <-due:
			return
		}
	}
}
