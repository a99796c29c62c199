package fabric

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/transport"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// An acceptor is the [session.Acceptor] that passes a fabric's connections to a listener's queue.
type acceptor struct {
	fabric    fabric
	options   transport.ListenOptions
	strangers metrics.Throttle // Health checks by plain TCP would otherwise fill the log.
	overflows metrics.Throttle // So would the dials that wait for the backlog.
}

func (a *acceptor) Reserve() bool               { return a.options.Queue.Reserve() }
func (a *acceptor) Release()                    { a.options.Queue.Release() }
func (a *acceptor) Attach(l *ep.Link) ep.Stream { return a.fabric.newStream(l, &a.options.Options) }
func (a *acceptor) Health(err error)            { a.options.Health(err) }

func (a *acceptor) Deliver(l *ep.Link) bool {
	return a.options.Queue.Deliver(newConn(l, a.options.Network))
}

func (a *acceptor) Refused(client netip.AddrPort, why error) {
	p, registry := a.fabric.p, a.fabric.stack.Registry
	registry.Refusals.Add(p.Name, metrics.FailureCause(why))
	if errors.Is(why, wire.Refusal(wire.RefusedBacklog)) && !a.overflows.Allow() {
		return
	}
	if p.TCPPort && errors.Is(why, wire.Refusal(wire.RefusedMalformed)) {
		if !a.strangers.Allow() {
			return
		}
		why = fmt.Errorf("the client did not make a fabricnet handshake: to serve plain TCP clients, "+
			"list the provider kernel in place of %s (this is logged once a minute at most)", p.Name)
	}
	registry.Log.Warn(a.options.Logger, "refused a connection", "provider", p.Name, "remote", client, "reason", why)
}
