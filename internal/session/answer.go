package session

import (
	"errors"
	"net/netip"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// An acceptedEndpoint is the listening end of a shared endpoint. Its shard's lock guards it.
type acceptedEndpoint struct {
	*ep.Endpoint
	gate  *gate
	local netip.AddrPort
	host  netip.Addr // the dialer's
}

// shareAccepted takes an endpoint that has just connected, and the place of its
// first link. Its lock is held.
func shareAccepted(endpoint *ep.Endpoint, first place, local netip.AddrPort) {
	g := first.gate
	e := &acceptedEndpoint{endpoint, g, local, first.remote.Addr()}
	e.Share(ep.Sharing{IdleLimit: listenerIdle, OnOpen: e.answer, OnIdle: func(idle bool) { g.idle.note(endpoint, e.host, idle) }})
	e.OnClose(func() {
		g.idle.note(endpoint, e.host, false)
		g.untrack(endpoint)
	})
	e.awaitConfirmation(0, first)
	if !g.track(endpoint) {
		e.Retire()
	}
}

// answer takes or refuses the dialer's request for a link.
func (e *acceptedEndpoint) answer(id uint32) {
	step := wire.Step{Kind: wire.StepAnswer, Verdict: wire.RefusedClosed}
	if e.Retired() {
		e.SendStep(id, step)
		return
	}
	client := netip.AddrPortFrom(e.host, 0)
	var p place
	p, step.Verdict = e.gate.admitLink(client, portAny)
	if step.Verdict == wire.Welcome {
		step.Port = p.remote.Port()
		e.awaitConfirmation(id, p)
	} else {
		e.gate.Refused(client, errors.New(step.Verdict.Reason()))
	}
	e.SendStep(id, step)
}

// awaitConfirmation keeps a link from Accept until the dialer has confirmed it,
// so that a dial which has given up or gone elsewhere leaves no connection behind.
func (e *acceptedEndpoint) awaitConfirmation(id uint32, p place) {
	o := &unconfirmed{place: p, local: e.local}
	o.link = e.AddLink(id, o)
}

// An unconfirmed is the listener's part in the handshake of a link. It is an [ep.Opening].
type unconfirmed struct {
	link  *ep.Link
	place place
	local netip.AddrPort
}

func (u *unconfirmed) OnStep(s wire.Step) error {
	if s.Kind != wire.StepConfirm {
		return wire.Violation("it did not confirm a link that it had asked for")
	}
	u.place.Deliver(u.link, u.local)
	return nil
}

func (u *unconfirmed) Ended(error) { u.place.Cancel() }
