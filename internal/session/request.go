package session

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A dialedEndpoint is the dialing end of a shared endpoint. Its shard's lock guards it.
type dialedEndpoint struct {
	*ep.Endpoint
	rescuer       *rescuer // It is nil if the listener has given no pass.
	welcome       wire.Greeting
	local, remote netip.AddrPort
	lastLink      uint32
	answerTime    atomic.Int64 // that the listener took last time
	answeredAt    atomic.Int64
}

// shareDialed takes an endpoint that has just connected, in the given time. Its lock is held.
func (set *Set) shareDialed(e *ep.Endpoint, r *rescuer, welcome wire.Greeting, local, remote netip.AddrPort, took time.Duration) *dialedEndpoint {
	idle := set.idleOn(e.Shard().Provider())
	e.Share(ep.Sharing{IdleLimit: dialerIdle, OnIdle: func(is bool) {
		if idle.note(e, remote.Addr(), is); is && r != nil {
			r.rest()
		}
	}})
	e.OnClose(func() { idle.note(e, remote.Addr(), false) })
	d := &dialedEndpoint{Endpoint: e, rescuer: r, welcome: welcome, local: local, remote: remote}
	d.answerTime.Store(int64(took))
	return d
}

// burden orders a session's endpoints for the next link. One without a fabric comes last. It needs no lock.
func (e *dialedEndpoint) burden() int {
	if e.Lost() {
		return math.MaxInt/2 + e.Load()
	}
	return e.Load()
}

// silence returns the wait for an answer that puts e in doubt. It needs no lock.
func (e *dialedEndpoint) silence() time.Duration {
	return silenceFloor + 2*time.Duration(e.answerTime.Load())
}

// lastAnswer returns when the listener last answered a request. It needs no lock.
func (e *dialedEndpoint) lastAnswer() progress.Time { return progress.Time(e.answeredAt.Load()) }

// A request is the dialer's part in the handshake of a link. The shard's lock
// guards it, and its methods other than those of [ep.Opening] take that.
type request struct {
	e      *dialedEndpoint
	link   *ep.Link // It is nil if the endpoint took no further link.
	sentAt progress.Time
	waiter progress.Waiter
	spin   time.Duration

	// One of port and err is set once the request is settled.
	port uint16
	err  error
}

// request asks the listener for a link. The caller must finish or cancel the result.
func (e *dialedEndpoint) request(spin time.Duration) *request {
	e.Shard().CatchUp()
	e.Home().Lock()
	defer e.Home().FlushAndUnlock()
	r := &request{e: e, sentAt: e.Shard().Now(), spin: spin}
	if e.Retired() || e.lastLink == math.MaxUint32 { // Numbers are never used twice.
		r.err = errAgain
		return r
	}
	e.lastLink++
	r.link = e.AddLink(e.lastLink, r)
	r.link.SendStep(wire.Step{Kind: wire.StepOpen})
	return r
}

// OnStep implements [ep.Opening].
func (r *request) OnStep(s wire.Step) error {
	if s.Kind != wire.StepAnswer || r.settled() || s.Verdict() == wire.Hello || s.Verdict() == wire.Welcome && s.Port() == 0 {
		return wire.Violation("it did not answer the request for a link once, and then wait")
	}
	r.e.answerTime.Store(int64(max(r.e.Shard().PolledAt()-r.sentAt, 0)))
	r.e.answeredAt.Store(int64(r.e.Shard().PolledAt()))
	switch s.Verdict() {
	case wire.Welcome:
		r.port = s.Port()
		r.link.SetPeerWindow(s.Window)
	case wire.RefusedClosed: // Another listener may have the port by now.
		r.err = errAgain
	default:
		r.err = r.e.welcome.Rejection(s.Verdict())
	}
	r.e.Shard().Wake(&r.waiter)
	return nil
}

// Overdue implements [ep.Opening].
func (*request) Overdue() bool { return true }

// Ended implements [ep.Opening]. The link was never confirmed, so the listener's
// program has not seen it, and the dial may start over.
func (r *request) Ended(err error) {
	switch {
	case r.err != nil:
	case r.port == 0 && errors.Is(err, wire.ErrNoAnswer):
		r.err = err
	default:
		r.err = errAgain
	}
	r.e.Shard().Wake(&r.waiter)
}

func (r *request) settled() bool { return r.port != 0 || r.err != nil }

// wait reports whether the request is settled or ctx has ended, within limit.
func (r *request) wait(ctx context.Context, limit time.Duration) bool {
	return await(ctx, r.e.Home(), &r.waiter, r.settled, limit, r.spin)
}

// finish establishes the link if the listener has taken it and the dial still wants it. It has yet to be confirmed.
func (r *request) finish(ctx context.Context, attach ep.Attach) (*ep.Link, error) {
	r.e.Home().Lock()
	defer r.e.Home().FlushAndUnlock()
	err := r.err
	switch {
	case ctx.Err() != nil:
		err = ctx.Err()
	case err == nil && r.e.Err() != nil:
		err = errAgain
	case err == nil:
		r.link.EstablishDialed(netip.AddrPortFrom(r.e.local.Addr(), r.port), r.e.remote, attach)
		return r.link, nil
	}
	r.closeLink()
	return nil, err
}

func (r *request) cancel() {
	r.e.Home().Lock()
	defer r.e.Home().FlushAndUnlock()
	r.closeLink()
}

func (r *request) closeLink() {
	if r.link != nil {
		r.link.Close()
	}
}
