package session

import (
	"net/netip"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// An acceptedEndpoint is the listening end of an endpoint. Its shard's lock guards it.
type acceptedEndpoint struct {
	*ep.Endpoint
	gate  *gate
	local netip.AddrPort
	host  netip.Addr // the dialer's

	claim *control.Claim // It is nil once the control sockets are settled.
	held  bool           // The dialer has been told that they are.
	// unproven is set until the TCP port has vouched for the dialer. No link opens before that.
	unproven bool
}

// serve takes an endpoint that has just connected. Its lock is held.
func serve(endpoint *ep.Endpoint, a *admission) {
	g := a.first.gate
	e := &acceptedEndpoint{Endpoint: endpoint, gate: g, local: a.local, host: a.client.Addr(), claim: a.claim, unproven: a.terms.Proves}
	if a.shares {
		e.Share(ep.Sharing{IdleLimit: listenerIdle, OnOpen: e.answer, OnIdle: func(idle bool) { g.idle.note(endpoint, e.host, idle) }})
	}
	e.OnClose(func() {
		e.dropClaim()
		g.idle.note(endpoint, e.host, false)
		g.untrack(endpoint)
		g.clients.removeEndpoint(e.host)
	})
	e.awaitConfirmation(0, a.first)
	if e.claim != nil {
		e.claim.Watch(func() {
			e.Shard().Lock()
			defer e.Shard().FlushAndUnlock()
			e.followClaim()
		})
		e.followClaim()
	}
	if !g.track(endpoint) {
		g.retire(endpoint)
	}
}

// followClaim tells the dialer how far its control sockets have got.
func (e *acceptedEndpoint) followClaim() {
	if e.claim == nil || !e.IsOpen() {
		return
	}
	switch state := e.claim.State(); {
	case state == control.Held && !e.held:
		e.held = true
		e.SendStep(0, wire.Step{Kind: wire.StepHeld, Value: e.claim.Token()})
	case state == control.Vouched:
		sockets, nonce := e.claim.TakeSockets()
		if !e.UseSockets(sockets) {
			go control.Reset(sockets...) // Closing may wait.
		}
		e.unproven = false
		e.dropClaim()
		e.SendStep(0, wire.Step{Kind: wire.StepVouched, Value: nonce})
	case state == control.Failed && e.unproven:
		e.End(ep.ErrHungUp)
	case state == control.Failed: // The dialer has given up on its sockets, or finds them reset.
		e.dropClaim()
	}
}

func (e *acceptedEndpoint) dropClaim() {
	if e.claim != nil {
		e.claim.Cancel()
		e.claim = nil
	}
}

// answer takes or refuses the dialer's request for a link.
func (e *acceptedEndpoint) answer(id uint32) {
	if e.Retired() || e.unproven {
		e.SendStep(id, wire.Answer(wire.RefusedClosed, 0, 0))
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
	e.SendStep(id, wire.Answer(verdict, p.remote.Port(), e.gate.window))
}

// awaitConfirmation keeps a link from Accept until the dialer has confirmed it,
// so that a dial which has given up or gone elsewhere leaves no connection behind.
func (e *acceptedEndpoint) awaitConfirmation(id uint32, p place) {
	o := &unconfirmed{endpoint: e, place: p}
	o.link = e.AddLink(id, o)
}

// An unconfirmed is the listener's part in the handshake of a link. It is an [ep.Opening].
type unconfirmed struct {
	endpoint *acceptedEndpoint
	link     *ep.Link
	place    place
	// periods counts the calls of Overdue. The first gives the backlog's place
	// back, so that a dialer that has died holds up no other for long.
	periods int
}

func (u *unconfirmed) OnStep(s wire.Step) error {
	switch {
	case s.Kind != wire.StepConfirm:
		return wire.Violation("it did not confirm a link that it had asked for")
	case u.endpoint.unproven:
		return wire.Violation("it confirmed a link before its control sockets had got in")
	case u.periods > 0 && !u.place.gate.Reserve():
		return wire.Rejected(wire.RefusedBacklog)
	}
	u.endpoint.dropClaim() // A dialer that confirms first does without.
	u.place.Deliver(u.link, u.endpoint.local)
	return nil
}

// Overdue counts periods and not time, so a listener that was itself paused blames nobody.
func (u *unconfirmed) Overdue() bool {
	if u.periods == 0 {
		u.place.gate.Release()
	}
	u.periods++
	return u.periods == confirmPeriods || u.endpoint.unproven
}

func (u *unconfirmed) Ended(error) {
	if u.periods == 0 {
		u.place.gate.Release()
	}
	u.place.vacate()
	if u.endpoint.unproven {
		u.endpoint.End(ep.ErrHungUp)
	}
}
