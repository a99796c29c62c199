package ofitest

import (
	"bytes"
	"net/netip"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// An Endpoint is a fake endpoint, and the direction that starts there.
type Endpoint struct {
	ofi.Endpoint // It is nil: the methods that are left out must not be called.

	d        *Domain
	peer     *Endpoint
	id       uintptr
	receives []ofi.Post
	wire     []message        // sent, and not yet delivered
	sent     []ofi.Completion // delivered, and not yet completed
	arrived  []ofi.Completion // held back, to complete out of order
	last     []byte           // the last message that has arrived
	refusals int
	closed   bool
}

type message struct {
	post   ofi.Post // Its Buf is the sender's own, unless it was injected.
	copied []byte
	signal bool
}

func (e *Endpoint) lock() func() {
	e.d.f.mu.Lock()
	return e.d.f.mu.Unlock
}

func (e *Endpoint) ID() uintptr                       { return e.id }
func (*Endpoint) Acknowledged() uint64                { return 0 }
func (*Endpoint) Enable() error                       { return nil }
func (*Endpoint) Addrs() (local, peer netip.AddrPort) { return local, peer }
func (*Endpoint) Silence() (time.Duration, bool)      { return 0, false }

// Flushed reports whether all messages have been delivered.
func (e *Endpoint) Flushed() bool { return e.Queued() == 0 }

func (e *Endpoint) Recv(posts []ofi.Post) (int, error) {
	defer e.lock()()
	e.receives = append(e.receives, posts...)
	if len(e.receives) > Depth {
		e.d.f.faultf("%d receives are posted", len(e.receives))
	}
	return len(posts), nil
}

func (e *Endpoint) Send(p ofi.Post) error {
	return e.post(message{p, bytes.Clone(p.Buf), true})
}

func (e *Endpoint) Inject(b []byte) error {
	b = bytes.Clone(b)
	return e.post(message{post: ofi.Post{Buf: b}, copied: b})
}

func (e *Endpoint) post(m message) error {
	defer e.lock()()
	if e.refusals > 0 {
		e.refusals--
		return ofi.ErrAgain
	}
	// The peer's receive may be used the instant that the message is posted.
	e.wire = append(e.wire, m)
	if len(e.wire) > len(e.peer.receives) && !e.peer.closed {
		e.d.f.faultf("%d messages are on their way to %d receives", len(e.wire), len(e.peer.receives))
	}
	return nil
}

// Close loses what is on the wire, as verbs does.
func (e *Endpoint) Close() {
	defer e.lock()()
	for _, p := range e.receives {
		e.d.complete(ofi.Completion{Op: int32(p.Op), Code: ofi.Canceled, Recv: true})
	}
	e.closed, e.wire, e.sent, e.arrived, e.receives = true, nil, nil, nil, nil
	e.peer.flushArrived()
	e.peer.d.event(ofi.Event{Kind: ofi.Disconnected, Endpoint: e.peer.id})
}

// Refuse makes the next n sends fail with ErrAgain.
func (e *Endpoint) Refuse(n int) {
	defer e.lock()()
	e.refusals = n
}

// Deliver moves up to n messages to the peer, and returns how many it moved.
// If reversed is set, their receives complete last first.
func (e *Endpoint) Deliver(n int, reversed bool) int {
	defer e.lock()()
	n = min(n, len(e.wire))
	for _, m := range e.wire[:n] {
		if !bytes.Equal(m.post.Buf, m.copied) {
			e.d.f.faultf("a send buffer was reused before its send completed")
		}
		e.peer.arrive(m.copied)
		if m.signal {
			e.sent = append(e.sent, ofi.Completion{Op: int32(m.post.Op)})
		}
	}
	e.wire = e.wire[n:]
	if reversed {
		slices.Reverse(e.peer.arrived)
	}
	e.peer.flushArrived()
	return n
}

func (e *Endpoint) arrive(b []byte) {
	if len(e.receives) == 0 {
		return // It has closed, or that is a fault already.
	}
	p := e.receives[0]
	e.receives, e.last = e.receives[1:], b
	done := ofi.Completion{Op: int32(p.Op), Len: uint32(copy(p.Buf, b)), Recv: true}
	if len(b) > len(p.Buf) {
		done.Code = ofi.Truncated
	}
	e.arrived = append(e.arrived, done)
}

func (e *Endpoint) flushArrived() {
	for _, done := range e.arrived {
		e.d.complete(done)
	}
	e.arrived = nil
}

// Complete reports up to n delivered sends, and returns how many.
func (e *Endpoint) Complete(n int) int {
	defer e.lock()()
	n = min(n, len(e.sent))
	for _, done := range e.sent[:n] {
		e.d.complete(done)
	}
	e.sent = e.sent[n:]
	return n
}

// Forge gives e messages that its peer never sent.
func (e *Endpoint) Forge(messages ...[]byte) {
	defer e.lock()()
	for _, m := range messages {
		e.arrive(m)
	}
	e.flushArrived()
}

// Report queues completions and events for e's shard as they are.
func (e *Endpoint) Report(completions []ofi.Completion, events ...ofi.Event) {
	defer e.lock()()
	for _, c := range completions {
		e.d.complete(c)
	}
	for _, event := range events {
		e.d.event(event)
	}
}

// Queued returns the number of e's messages that wait for Deliver.
func (e *Endpoint) Queued() int {
	defer e.lock()()
	return len(e.wire)
}

// Posted returns the bytes of e's receives.
func (e *Endpoint) Posted() (n int) {
	defer e.lock()()
	for _, p := range e.receives {
		n += len(p.Buf)
	}
	return n
}

// LastArrival returns the last message that has come for e, so that a forged one can follow it.
func (e *Endpoint) LastArrival() []byte {
	defer e.lock()()
	return bytes.Clone(e.last)
}
