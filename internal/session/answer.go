package session

import (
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
		g.retire(endpoint)
	}
}

// answer takes or refuses the dialer's request for a link.
func (e *acceptedEndpoint) answer(id uint32) {
	if e.Retired() {
		e.SendStep(id, wire.Step{Kind: wire.StepAnswer, Verdict: wire.RefusedClosed})
		return
	}
	client := netip.AddrPortFrom(e.host, 0)
	p, verdict := place{}, wire.RefusedBacklog
	if e.Opening() <= wire.MaxOpening { // One endpoint must not take the whole backlog.
		p, verdict = e.gate.admitLink(client, portAny)
	}
	if verdict == wire.Welcome {
		e.awaitConfirmation(id, p)
	} else {
		e.gate.Refused(client, wire.Refusal(verdict))
	}
	e.SendStep(id, wire.Step{Kind: wire.StepAnswer, Verdict: verdict, Port: p.remote.Port(), MinWindow: p.minWindow()})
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
	// periods counts the calls of Overdue. The first gives the backlog's place
	// back, so that a dialer that has died holds up no other for long.
	periods int
}

func (u *unconfirmed) OnStep(s wire.Step) error {
	switch {
	case s.Kind != wire.StepConfirm:
		return wire.Violation("it did not confirm a link that it had asked for")
	case u.periods > 0 && !u.place.gate.Reserve():
		return wire.Rejected(wire.RefusedBacklog)
	}
	u.place.Deliver(u.link, u.local)
	return nil
}

// Overdue counts periods and not time, so a listener that was itself paused blames nobody.
func (u *unconfirmed) Overdue() bool {
	if u.periods == 0 {
		u.place.gate.Release()
	}
	u.periods++
	return u.periods == confirmPeriods
}

func (u *unconfirmed) Ended(error) {
	if u.periods == 0 {
		u.place.gate.Release()
	}
	u.place.vacate()
}
