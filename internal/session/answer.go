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
	gate      *gate
	admission *admission
	ticket    wire.Ticket

	claim *control.Claim // It is nil once the control sockets are settled.
	held  bool           // The dialer has been told that they are.
	// unproven is set until the TCP port has vouched for the dialer, and that has proved the ticket that it has named. No link opens before that.
	unproven bool
}

// serve takes an endpoint that has just connected. Its lock is held.
func serve(endpoint *ep.Endpoint, a *admission) {
	g := a.gate
	e := &acceptedEndpoint{Endpoint: endpoint, gate: g, admission: a, claim: a.claim, unproven: a.terms.Proves || a.holder != nil}
	if a.shares() && !a.moves() {
		e.Share(ep.Sharing{IdleLimit: listenerIdle, OnOpen: e.answer, OnIdle: func(idle bool) { g.idle.note(endpoint, a.host, idle) }})
	}
	e.OnClose(func() {
		e.dropClaim()
		g.idle.note(endpoint, a.host, false)
		g.untrack(endpoint)
		g.revoke(e.ticket)
		a.vacate()
	})
	if a.moves() {
		e.AddLink(0, mover{endpoint})
	} else {
		e.awaitConfirmation(0, a.first)
	}
	if e.claim != nil {
		e.claim.Watch(func() {
			e.Home().Lock()
			defer e.Home().FlushAndUnlock()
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
		e.vouch()
	case state == control.Failed && e.unproven:
		e.End(ep.ErrHungUp)
	case state == control.Failed: // The dialer has given up on its sockets, or finds them reset.
		e.dropClaim()
	}
}

// vouch takes the sockets of a claim that has been vouched for.
func (e *acceptedEndpoint) vouch() {
	a := e.admission
	sockets, nonce := e.claim.TakeSockets()
	answer, proved := a.answer(e.claim.Token(), nonce)
	e.dropClaim()
	spills := proved && e.UseSockets(sockets)
	if !spills {
		go control.Reset(sockets...) // Closing may wait.
	}
	step := wire.Step{Kind: wire.StepVouched, Value: answer}
	switch {
	case !proved || a.moves() && !spills:
		e.End(ep.ErrHungUp)
		return
	case a.moves():
		go a.holder.TakeLane(e.Endpoint, func() { // That takes two locks.
			if e.SendStep(0, step); a.hello.Flags&wire.FlagLost != 0 {
				a.holder.NoteFabricLost(ep.ErrPeerLostFabric)
			}
		})
		return
	case spills && a.direct:
		e.ticket = e.gate.issue(&holder{Endpoint: e.Endpoint, host: a.host, local: a.local})
		e.ExpectFailover(len(a.spares) > 0 || a.hello.Flags&wire.FlagSpares != 0 && a.host != a.local.Addr(), nil)
		step.Body = wire.Pass{Ticket: e.ticket, Spares: a.spares}.Body()
	}
	e.unproven = false
	e.SendStep(0, step)
}

// A mover is the [ep.Opening] of an endpoint that is only to give its lane to another.
type mover struct{ e *ep.Endpoint }

func (mover) OnStep(wire.Step) error {
	return wire.Violation("it sent a step on a lane that it had asked for another endpoint")
}
func (mover) Overdue() bool { return true }
func (m mover) Ended(error) { m.e.End(ep.ErrHungUp) }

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
	client := netip.AddrPortFrom(e.admission.host, 0)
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
	if s.Value != 0 {      // The lock is held until the link is queued, so nothing is sent before that.
		u.link.SendStep(wire.Step{Kind: wire.StepQueued})
	}
	u.place.Deliver(u.link, u.endpoint.admission.local)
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
