package sim

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// The ends of a connection.
const dialing, accepting = 0, 1

// A connection is what two MSG endpoints share. The world's lock guards it.
type connection struct {
	ends    [2]*endpoint
	pipes   [2]*pipe // that start at each end
	hello   []byte
	refused bool
	hungUp  [2]bool // The end has heard that the other has closed.
}

// refuse turns the dialer away.
func (c *connection) refuse(data []byte) {
	if !c.refused {
		c.refused = true
		c.pipes[accepting].signal(func() {
			c.ends[dialing].report(ofi.Event{Kind: ofi.Failed, Code: ofi.Code(syscall.ECONNREFUSED), Data: data})
		})
	}
}

// An endpoint does what verbs and tcp have in common. Its carrier does the rest. The world's lock guards it.
type endpoint struct {
	domain        *domain
	key           uint64
	local, remote netip.AddrPort
	carrier       carrier

	conn *connection // which is nil until a dialer connects
	side int

	receives []ofi.Post
	enabled  bool
	accepted bool
	severed  bool // It sends and receives no more.
	closed   bool
}

// A carrier moves an endpoint's messages.
type carrier interface {
	// send reports false if the send queue is full. Unless the message is injected, the provider owns its buffer.
	send(m message) bool
	// posted follows new receives.
	posted()
	// peerHungUp follows the last of the peer's messages.
	peerHungUp()
	// sever drops what a close loses.
	sever()

	Silence() (time.Duration, bool)
	Acknowledged() uint64
	Flushed() bool
}

type message struct {
	ofi.Post
	injected bool
}

func (d *domain) Open(p ofi.Path) (ofi.Endpoint, error) {
	defer d.enter("Open")()
	if d.process.lacks(Descriptors) {
		return nil, failure("fi_endpoint", syscall.EMFILE)
	}
	from := p.(*path)
	e := &endpoint{domain: d, local: d.process.world.ephemeral(from.local), remote: from.remote, conn: from.request}
	if e.carrier = &(queuePair{endpoint: e}); d.spec.KernelSockets {
		e.carrier = &framedSocket{endpoint: e}
	}
	if e.conn != nil {
		e.side, e.conn.ends[accepting] = accepting, e
	}
	e.key = d.process.track(e)
	d.addUsers(1)
	if d.process.dead {
		e.sever()
	}
	return e, nil
}

func (e *endpoint) String() string { return fmt.Sprint("an endpoint to ", e.remote) }
func (e *endpoint) ID() uintptr    { return uintptr(e.key) }

func (e *endpoint) Name() ([]byte, error)                 { return nil, errors.ErrUnsupported }
func (e *endpoint) Addrs() (local, remote netip.AddrPort) { return e.local, e.remote }

func (e *endpoint) world() *World   { return e.domain.process.world }
func (e *endpoint) peer() *endpoint { return e.conn.ends[1-e.side] }
func (e *endpoint) out() *pipe      { return e.conn.pipes[e.side] }

// enter locks the world for a call on the endpoint.
func (e *endpoint) enter(call string) (leave func()) {
	leave = e.domain.enter(call)
	if e.closed || !e.enabled && call != "Enable" && call != "Close" {
		e.world().faultf("%v called %s on an endpoint that is closed, or not enabled", e.domain.process, call)
	}
	return leave
}

func (e *endpoint) report(event ofi.Event) {
	if event.Endpoint = e.ID(); !e.closed {
		e.domain.report(event)
	}
}

func (e *endpoint) Enable() error {
	defer e.enter("Enable")()
	e.enabled = true
	return nil
}

func (e *endpoint) Connect(hello []byte) error {
	defer e.enter("Connect")()
	if e.severed {
		return failure("fi_connect", syscall.ENETUNREACH)
	}
	w, cable := e.world(), cableOf(e.domain.spec)
	c := &connection{hello: bytes.Clone(hello), pipes: w.newPipes(e.local.Addr(), e.remote.Addr(), cable)}
	e.conn, c.ends[dialing] = c, e
	e.out().signal(func() {
		if listener, ok := w.ports[port{addr: e.remote, cable: cable}].(*passive); ok {
			listener.take(c)
		} else {
			c.refuse(nil)
		}
	})
	return nil
}

func (e *endpoint) Accept(welcome []byte) error {
	if w := e.world(); w.Firmware > 0 && e.domain.spec.ThreadSafe {
		e.domain.process.Sleep(e.key, w.Firmware)
	}
	defer e.enter("Accept")()
	if e.severed || e.conn.hungUp[accepting] {
		e.report(ofi.Event{Kind: ofi.Failed, Code: ofi.Code(syscall.ECONNRESET)})
		return nil
	}
	e.accepted, welcome = true, bytes.Clone(welcome)
	e.out().signal(func() {
		dialer := e.peer()
		if dialer.severed {
			return
		}
		dialer.report(ofi.Event{Kind: ofi.Connected, Data: welcome})
		dialer.out().signal(func() { e.report(ofi.Event{Kind: ofi.Connected}) })
	})
	return nil
}

func (e *endpoint) Recv(posts []ofi.Post) (int, error) {
	defer e.enter("Recv")()
	if e.receives = append(e.receives, posts...); len(e.receives) > e.domain.spec.Depth {
		e.world().faultf("%v has posted %d receives", e.domain.process, len(e.receives))
	}
	e.carrier.posted()
	return len(posts), nil
}

// receive puts a message in the oldest receive, which must exist.
func (e *endpoint) receive(data []byte) {
	p := e.receives[0]
	e.receives = e.receives[1:]
	e.domain.checkRegistered(p)
	done := ofi.Completion{Op: int32(p.Op), Len: uint32(copy(p.Buf, data)), Recv: true}
	if len(data) > len(p.Buf) {
		done.Code = ofi.Truncated
	}
	e.domain.complete(done)
}

// cancelReceives flushes the receives of a connection that has ended.
func (e *endpoint) cancelReceives() {
	for _, p := range e.receives {
		e.domain.complete(ofi.Completion{Op: int32(p.Op), Code: ofi.Canceled, Recv: true})
	}
	e.receives = nil
}

func (e *endpoint) Send(p ofi.Post) error { return e.post("Send", message{Post: p}) }

func (e *endpoint) Inject(b []byte) error {
	return e.post("Inject", message{ofi.Post{Buf: bytes.Clone(b)}, true})
}

func (e *endpoint) post(call string, m message) error {
	defer e.enter(call)()
	if e.domain.process.lacks(QueueRoom) && e.world().rand.IntN(2) == 0 {
		return ofi.ErrAgain
	}
	if !e.severed && !e.carrier.send(m) {
		return ofi.ErrAgain
	}
	return nil
}

func (e *endpoint) Silence() (time.Duration, bool) {
	defer e.enter("Silence")()
	return e.carrier.Silence()
}

func (e *endpoint) Acknowledged() uint64 {
	defer e.enter("Acknowledged")()
	return e.carrier.Acknowledged()
}

func (e *endpoint) Flushed() bool {
	defer e.enter("Flushed")()
	return e.carrier.Flushed()
}

func (e *endpoint) Close() {
	defer e.enter("Close")()
	e.closed = true
	e.sever()
	e.domain.addUsers(-1)
	e.domain.process.untrack(e)
}

// sever tells the peer that the connection is over. A process that has been killed hears the same.
func (e *endpoint) sever() {
	if e.severed {
		return
	}
	e.severed = true
	e.cancelReceives()
	e.report(ofi.Event{Kind: ofi.Disconnected})
	switch c := e.conn; {
	case c == nil:
	case e.side == accepting && !e.accepted:
		c.refuse(nil)
	default:
		e.carrier.sever()
		e.out().signal(func() {
			c.hungUp[1-e.side] = true
			if peer := e.peer(); peer != nil && !peer.severed && (peer.side == dialing || peer.accepted) {
				peer.carrier.peerHungUp()
			}
		})
	}
}
