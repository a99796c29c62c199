//go:build linux && cgo && !nofabric

package ofi

/*
#cgo noescape fn_poll
#cgo nocallback fn_poll
#cgo noescape fn_event
#cgo nocallback fn_event
#cgo nocallback fn_trywait
#include "shim.h"
*/
import "C"

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/fabricnet/fabricnet/internal/ofi/fd"
	"github.com/fabricnet/fabricnet/internal/rdmaport"
)

// Poll hands C the caller's slice, so the two layouts must agree.
var _ [unsafe.Sizeof(Completion{})]byte = [C.sizeof_struct_fn_completion]byte{}

type domain struct {
	*fd.WaitSet
	spec   Spec
	device string
	traits Traits
	mrMode C.int

	fabric *C.struct_fid_fabric
	domain *C.struct_fid_domain
	cq     *C.struct_fid_cq
	eq     *C.struct_fid_eq // nil on RDM
	strays *C.struct_fid_eq // nil unless Spec.StrayErrors is set
	av     *C.struct_fid_av // nil on MSG

	// contexts has a struct fi_context2 for each operation. It outlives the
	// endpoints, whose completions stay queued after they close.
	contexts unsafe.Pointer
	ops      int
	lastKey  atomic.Uint64

	hangups *fd.Hangups // nil unless Spec.KernelSockets is set

	muted   bool // see fd.MuteSignal
	drained bool // the last call was a poll that had room to spare
	eqRead  bool // the event queue has been read since fi_trywait last saw it

	waitFD    int   // the completion queue's, if Traits.Sleeps is set
	abandoned bool  // see abandonQueue
	failure   error // the completion queue's own
	// connecting is set until Seal, on an RDM provider that opens its sockets
	// in whichever call happens to drive it.
	connecting bool
}

func (p *path) OpenDomain(ops int) (Domain, error) {
	if p.spec.ConnectionManager {
		p.guardSoftIWARP()
	}
	return p.openDomain(ops)
}

// guards has the domains that guardSoftIWARP has opened, by device. Its lock
// keeps a device's other domains from opening first.
var guards = struct {
	sync.Mutex
	byDevice map[string]Domain
}{byDevice: map[string]Domain{}}

// guardSoftIWARP works round siw's library, which takes a queue mapped at page
// 144 of its device for a failure. A first queue that covers that page, and
// is never closed, keeps all others off it. After a failure, the next call tries again.
func (p *path) guardSoftIWARP() {
	if !rdmaport.IsSoftIWARP(os.DirFS("/sys"), p.Device()) {
		return
	}
	guards.Lock()
	defer guards.Unlock()
	if guards.byDevice[p.Device()] != nil {
		return
	}
	if d, err := p.openDomain(1 << 15); err == nil {
		guards.byDevice[p.Device()] = d
	}
}

func (p *path) openDomain(ops int) (Domain, error) {
	d := &domain{
		spec:     p.spec,
		device:   p.Device(),
		mrMode:   p.info.domain_attr.mr_mode,
		traits:   Traits{Inject: int(p.info.tx_attr.inject_size)},
		contexts: C.calloc(C.size_t(ops), C.sizeof_struct_fi_context2),
		ops:      ops,
	}
	d.traits.SendsArrive = d.spec.ConnectionManager && p.info.ep_attr.protocol != C.FI_PROTO_IWARP // iWARP completes a send when TCP has it.
	d.traits.Rate = rdmaport.Rate(os.DirFS("/sys"), d.device)
	d.traits.Pins = d.mrMode&(C.FI_MR_LOCAL|C.FI_MR_ALLOCATED) != 0

	// A request's handle belongs to its endpoint, not to the domain.
	info := C.fn_dupinfo(p.info)
	defer C.fn_freeinfo(info)
	info.handle = nil
	open := fd.Call{Key: callKey{"domain", d.spec, d.device}, Open: func() error { return d.open(info) }, Undo: d.closeObjects}
	if err := fd.KeepFromChildren(open); err != nil {
		d.Close()
		return nil, err
	}
	d.connecting = d.spec.RDM && d.traits.Sleeps
	return d, nil
}

func (d *domain) open(info *C.struct_fi_info) (err error) {
	if d.contexts == nil {
		return &Error{Call: "calloc", Code: Code(syscall.ENOMEM)}
	}
	if d.WaitSet, err = fd.NewWaitSet(); err != nil {
		return err
	}
	if d.spec.KernelSockets {
		if d.hangups, err = fd.NewHangups(); err != nil {
			return err
		}
	}
	if d.fabric, err = openFabric(info); err != nil {
		return err
	}
	d.domain, err = create("fi_domain", func(out **C.struct_fid_domain) C.int { return C.fi_domain(d.fabric, info, out, nil) })
	if err != nil {
		return err
	}
	if !d.spec.NoWait {
		err = d.openWaitingCQ()
	}
	// Only RDM has a control socket to wake it instead.
	if d.cq == nil && d.spec.RDM {
		d.cq, err = d.openCQ(C.FI_WAIT_NONE)
	}
	if err == nil && d.spec.StrayErrors {
		d.strays, err = create("fi_eq_open", func(out **C.struct_fid_eq) C.int {
			return C.fi_eq_open(d.fabric, &C.struct_fi_eq_attr{wait_obj: C.FI_WAIT_NONE}, out, nil)
		})
	}
	switch {
	case err != nil:
	case d.spec.RDM:
		d.av, err = create("fi_av_open", func(out **C.struct_fid_av) C.int {
			return C.fi_av_open(d.domain, &C.struct_fi_av_attr{count: 1}, out, nil)
		})
	default:
		d.eq, _, err = openEQ(d.fabric, d.WaitSet, d.spec.ThreadSafe)
	}
	return err
}

func (d *domain) openCQ(wait uint32) (*C.struct_fid_cq, error) {
	attr := C.struct_fi_cq_attr{size: C.size_t(d.ops), format: C.FI_CQ_FORMAT_MSG, wait_obj: wait}
	open := func() (*C.struct_fid_cq, error) {
		return create("fi_cq_open", func(out **C.struct_fid_cq) C.int { return C.fi_cq_open(d.domain, &attr, out, nil) })
	}
	if !d.spec.ConnectionManager {
		return open()
	}
	// Each queue takes the next interrupt vector, or all would wake through one CPU. Nothing tells how many an adapter has.
	attr.flags, attr.signaling_vector = C.FI_AFFINITY, C.int((os.Getpid()+int(lastVector.Add(1)))%runtime.NumCPU())
	for ; ; attr.signaling_vector /= 2 {
		if cq, err := open(); attr.signaling_vector == 0 || !errors.Is(err, syscall.EINVAL) {
			return cq, err
		}
	}
}

// lastVector counts the completion queues that have taken an interrupt vector.
var lastVector atomic.Uint32

func (d *domain) openWaitingCQ() error {
	cq, err := d.openCQ(C.FI_WAIT_FD)
	if err != nil {
		return err
	}
	waitFD, err := addQueue(&cq.fid, func(waitFD int) error { return d.AddQueue(waitFD, false) })
	if err != nil {
		C.fi_close(&cq.fid)
		return err
	}
	d.muted = d.spec.KernelSockets && fd.MuteSignal(waitFD)
	d.cq, d.waitFD, d.traits.Sleeps = cq, waitFD, true
	return nil
}

// openEQ opens an event queue that wakes s, and returns its wait descriptor. If it is read aside, each event does so once.
func openEQ(fabric *C.struct_fid_fabric, s *fd.WaitSet, readAside bool) (*C.struct_fid_eq, int, error) {
	eq, err := create("fi_eq_open", func(out **C.struct_fid_eq) C.int {
		return C.fi_eq_open(fabric, &C.struct_fi_eq_attr{wait_obj: C.FI_WAIT_FD}, out, nil)
	})
	if err != nil {
		return nil, 0, err
	}
	add := func(waitFD int) error { return s.AddQueue(waitFD, true) }
	if readAside {
		add = s.WatchEdges
	}
	waitFD, err := addQueue(&eq.fid, add)
	if err != nil {
		C.fi_close(&eq.fid)
		return nil, 0, err
	}
	return eq, waitFD, nil
}

// addQueue passes a queue's wait descriptor to add, and returns it.
func addQueue(queue *C.struct_fid, add func(waitFD int) error) (int, error) {
	var waitFD C.int
	if err := check("fi_control(FI_GETWAIT)", C.fi_control(queue, C.FI_GETWAIT, unsafe.Pointer(&waitFD))); err != nil {
		return 0, err
	}
	return int(waitFD), add(int(waitFD))
}

func (d *domain) Traits() Traits { return d.traits }

// drive makes a call in which the provider may take a connection a step further.
func (d *domain) drive(call func()) {
	if !d.connecting {
		call()
		return
	}
	fd.WithoutForks(func() {
		call()
		fd.MarkMembers(d.waitFD)
	})
}

func (d *domain) Poll(out []Completion) (n int) {
	if d.abandoned {
		return 0
	}
	d.hangups.Check()
	d.drive(func() {
		n = int(C.fn_poll(C.uintptr_t(uintptr(unsafe.Pointer(d.cq))), C.uintptr_t(uintptr(d.contexts)), C.size_t(d.ops),
			(*C.struct_fn_completion)(unsafe.Pointer(&out[0])), C.size_t(len(out))))
	})
	if n == 0 && d.strays != nil {
		n = -int(d.strayError())
	}
	if n < 0 {
		d.failure = &Error{Call: "fi_cq_read", Code: Code(-n)}
		d.abandonQueue()
		out[0], n = Completion{Op: WholeQueue, Code: Code(-n)}, 1
	}
	d.drained = n < len(out)
	return n
}

func (d *domain) Explain(c Completion) string {
	if !addsToCode(c.ProviderCode, c.Code) {
		return ""
	}
	var text [256]C.char // The last byte stays zero, since providers may not end a text that they cut.
	return providerDetail(c.ProviderCode, C.GoString(C.fi_cq_strerror(d.cq, C.int(c.ProviderCode), nil, &text[0], C.size_t(len(text)-1))))
}

// strayError returns zero if there is none. The provider may have lost a message over one.
func (d *domain) strayError() Code {
	var e C.struct_fn_event
	C.fn_event(d.strays, &e)
	return Code(e.code)
}

func (d *domain) Event() (Event, bool) {
	var e C.struct_fn_event
	if d.eq == nil {
		return Event{}, false
	}
	if !d.spec.ThreadSafe {
		d.drained, d.eqRead = false, true
		d.hangups.Check()
	}
	if C.fn_event(d.eq, &e) == 0 {
		return Event{}, false
	}
	event := Event{Kind: Failed, Endpoint: uintptr(e.fid), Code: Code(e.code), Detail: d.explainEvent(&e), Data: dataOf(&e)}
	switch e.kind {
	case C.FI_CONNECTED:
		event.Kind = Connected
	case C.FI_SHUTDOWN:
		event.Kind = Disconnected
	}
	return event, true
}

// explainEvent is Explain for a failed connection. verbs gives an error number there,
// or else the negated reason for which InfiniBand's connection manager has rejected a request.
func (d *domain) explainEvent(e *C.struct_fn_event) string {
	// These two reasons say no more than ECONNREFUSED does.
	const noListener, rejectedByListener = -8, -28
	switch code := int32(e.provider_code); {
	case !addsToCode(code, Code(e.code)), code == noListener, code == rejectedByListener:
		return ""
	case code < 0:
		return providerDetail(-code, "a status of the connection manager's")
	default:
		var text [256]C.char
		return providerDetail(code, C.GoString(C.fi_eq_strerror(d.eq, e.provider_code, nil, &text[0], C.size_t(len(text)-1))))
	}
}

func dataOf(e *C.struct_fn_event) []byte {
	return bytes.Clone(unsafe.Slice((*byte)(&e.data[0]), e.len))
}

func (d *domain) Arm() bool {
	defer d.SetArmed(true)
	if d.abandoned {
		return true
	}
	d.hangups.Check()
	var cq *C.struct_fid_cq
	var eq *C.struct_fid_eq
	if d.traits.Sleeps && !d.muted {
		cq = d.cq
	}
	if d.eqRead { // Otherwise its descriptor is readable if it has anything.
		eq = d.eq
	}
	if cq != nil || eq != nil {
		var ret C.int
		d.drive(func() { ret = C.fn_trywait(d.fabric, cq, eq) })
		if ret == -C.FI_EAGAIN {
			return false
		}
		d.eqRead = false
	}
	// fi_trywait would reset the muted signal, only for it to be raised again.
	return !d.muted || d.drained || C.fi_cq_read(d.cq, nil, 0) == -C.FI_EAGAIN
}

func (d *domain) Disarm() { d.SetArmed(false) }

// abandonQueue stops all use of a queue that has failed, or in which ofi_rxm has
// left pointers to an endpoint that has closed.
func (d *domain) abandonQueue() {
	d.abandoned, d.connecting = true, false
	d.DropQueues()
}

func (d *domain) Seal() { d.connecting = false }

func (d *domain) Close() {
	d.closeObjects()
	C.free(d.contexts)
}

// closeObjects undoes open, however far that got.
func (d *domain) closeObjects() {
	if d.WaitSet != nil {
		d.WaitSet.Close()
	}
	d.hangups.Close()
	if d.av != nil {
		C.fi_close(&d.av.fid)
	}
	if d.cq != nil {
		C.fi_close(&d.cq.fid)
	}
	// Newer tcp providers keep the domain on a list in the event queue.
	if d.eq != nil {
		C.fi_close(&d.eq.fid)
	}
	if d.strays != nil {
		C.fi_close(&d.strays.fid)
	}
	if d.domain != nil {
		C.fi_close(&d.domain.fid)
	}
	if d.fabric != nil {
		C.fi_close(&d.fabric.fid)
	}
	d.av, d.cq, d.eq, d.strays, d.domain, d.fabric = nil, nil, nil, nil, nil, nil
	d.hangups, d.traits.Sleeps = nil, false
}
