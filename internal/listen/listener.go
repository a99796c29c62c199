package listen

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/backlog"
	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A Listener is the listeners of several providers on one port number, with one queue.
// Any goroutine may call its exported methods.
type Listener struct {
	binder  *Binder
	request Request
	adopted bool
	queue   *backlog.Queue
	health  *health
	door    *control.Door

	// These do not change once the Binder has returned the listener.
	addr    netip.AddrPort // as asked for, with the port that the first provider got
	bound   *net.TCPAddr   // as the last provider reports it
	parts   []part         // in the order opened
	skipped transport.Failures

	closed, draining atomic.Bool
}

// A part is one provider's listener.
type part struct {
	transport.Listener
	provider string
}

func newListener(b *Binder, r Request, addr netip.AddrPort, adopted bool) *Listener {
	if r.Backlog <= 0 {
		r.Backlog = defaultBacklog
	}
	queue := backlog.New(r.Backlog, b.Registry)
	return &Listener{
		binder: b, request: r, adopted: adopted, addr: addr, queue: queue,
		health: &health{queue: queue, logger: r.Logger}, door: control.NewDoor(b.Network, queue.SetEager),
	}
}

// open binds the providers in turn, and passes over those that cannot serve.
func (l *Listener) open(ctx context.Context, list []transport.Provider) error {
	// RDMA's ports are one space for both IP versions. So where a program has a listener for
	// each on one port, as TCP allows, the fabric can serve only the first of them.
	mayHaveTwin := l.request.Network != "tcp" && l.addr.Port() != 0 && slices.ContainsFunc(list, transport.IsKernel)
	portHolder := ""
	var late []transport.Provider
	for _, p := range list {
		traits := p.Traits()
		if traits.TCPPort && portHolder != "" {
			l.skip(p, provider.Unavailablef("it needs the TCP port, which %s has", portHolder))
			continue
		}
		if err := p.RuleOut(l.addr.Addr(), syscall.EADDRNOTAVAIL); err != nil {
			l.skip(p, err)
			continue
		}
		switch ln, err := bind(ctx, p, l.optionsFor(p)); {
		case err == nil:
			l.add(p, ln)
			if traits.TCPPort {
				portHolder = traits.Name
			}
		case ctx.Err() != nil:
			return netutil.ContextError{Err: ctx.Err()}
		case provider.IsUnavailable(err):
			if l.skip(p, err); traits.OnAdapters && !traits.TCPPort {
				late = append(late, p)
			}
		case traits.TCPPort, ofi.IsShortage(err): // After a shortage, the listener would lack the fabric for life.
			return err
		case l.adopted && errors.Is(err, syscall.EADDRINUSE):
			l.bindLater(p, err)
		case errors.Is(err, syscall.EADDRINUSE) && !mayHaveTwin: // Clients would reach the other listener.
			return err
		case privileged(l.addr.Port()) && errors.Is(err, syscall.EACCES): // The right to TCP's port can come by other ways.
			l.skip(p, fmt.Errorf("a port below 1024 needs the capability CAP_NET_BIND_SERVICE: %w", err))
		default:
			l.skip(p, err)
		}
	}
	if len(l.parts) == 0 && !l.adopted {
		return l.skipped.Err()
	}
	for _, p := range late { // The port is known only now.
		l.bindWithAdapter(p)
	}
	return nil
}

// bindWithAdapter has a provider that was skipped listen once an adapter has come up.
func (l *Listener) bindWithAdapter(p transport.Provider) {
	if l.binder.System.ForeignNamespace() != "" { // Another goroutine would bind in the process's own namespace.
		return
	}
	i := slices.IndexFunc(l.skipped, func(f transport.Failure) bool { return f.Provider == p.Traits().Name })
	l.health.add(p.Traits().Name, l.skipped[i].Err)
	l.skipped = slices.Delete(l.skipped, i, i+1)
	l.parts = append(l.parts, part{awaitAdapter(p, l.optionsFor(p), l.binder.System), p.Traits().Name})
}

// openDoor follows open. Control sockets come in at the TCP port, unless a provider keeps that to itself.
// The others then stop listening, since nothing could show that the firewall lets their clients in.
func (l *Listener) openDoor() error {
	if err := l.door.Listen(l.request.Network, l.addr, func() { l.binder.CloseIdle() }); err != nil {
		return err
	}
	terms := l.door.Terms()
	if terms.Proves {
		return nil
	}
	why := provider.Unavailablef("its clients must get in at the TCP port, which %s does not share here: list only one of the two", terms.Holder)
	l.parts = slices.DeleteFunc(l.parts, func(p part) bool {
		if p.provider != terms.Holder {
			_ = p.Close() // It has taken no client.
			l.health.remove(p.provider)
			l.skipped = append(l.skipped, transport.Failure{Provider: p.provider, Err: why})
		}
		return p.provider != terms.Holder
	})
	return nil
}

func privileged(port uint16) bool { return port > 0 && port < 1024 }

// bindLater deals with a provider whose port the adopted listener's predecessor still has.
func (l *Listener) bindLater(p transport.Provider, inUse error) {
	if l.binder.System.ForeignNamespace() != "" { // Another goroutine would bind in the process's own namespace.
		l.skip(p, fmt.Errorf("another listener has the port, and only a listener in the process's own network namespace can wait for it: %w", inUse))
		return
	}
	l.health.add(p.Traits().Name, awaitedPortError(inUse)) // That comes first, or it could overwrite the news of a bind.
	l.parts = append(l.parts, part{awaitPort(p, l.optionsFor(p)), p.Traits().Name})
}

func (l *Listener) optionsFor(p transport.Provider) transport.ListenOptions {
	r, health, name := &l.request, l.health, p.Traits().Name
	return transport.ListenOptions{
		Options: r.Options, Addr: l.addr, Backlog: r.Backlog, Limits: r.Limits, Adopted: l.adopted, Drains: l.draining.Load,
		Queue: l.queue, Door: l.door, Health: func(err error) { health.set(name, err) },
	}
}

// add takes the part of a provider that is listening.
func (l *Listener) add(p transport.Provider, ln transport.Listener) {
	l.parts = append(l.parts, part{ln, p.Traits().Name})
	l.addr, l.bound = netip.AddrPortFrom(l.addr.Addr(), ln.Addr().Port()), netutil.TCPAddr(ln.Addr())
	l.health.add(p.Traits().Name, nil)
}

func (l *Listener) skip(p transport.Provider, why error) {
	l.skipped = append(l.skipped, transport.Failure{Provider: p.Traits().Name, Err: why})
}

func (l *Listener) logStatus() {
	serving, skipped := l.Status()
	for _, f := range skipped {
		metrics.Log(l.request.Logger, slog.LevelInfo, "not listening", "provider", f.Provider, "addr", l.bound, "reason", f.Err.Error())
	}
	metrics.Log(l.request.Logger, slog.LevelInfo, "listening", "providers", serving, "addr", l.bound)
}

// Network returns tcp, tcp4 or tcp6.
func (l *Listener) Network() string { return l.request.Network }

// Addr returns the listening address, which nobody may modify.
func (l *Listener) Addr() *net.TCPAddr { return l.bound }

// Socket returns that of the provider kernel, or nil.
func (l *Listener) Socket() *net.TCPListener {
	for _, p := range l.parts {
		if plain, ok := p.Listener.(interface{ Socket() *net.TCPListener }); ok {
			return plain.Socket()
		}
	}
	return nil
}

// Status returns the providers that serve now, and why the other listed ones do not.
func (l *Listener) Status() (serving []string, skipped transport.Failures) {
	serving, down := l.health.status()
	return serving, slices.Concat(l.skipped, down)
}

// Accept waits for the next connection, which the registry lists already. own gets it before
// the program's logger runs, so that a panic there leaks nothing.
func (l *Listener) Accept(own func(transport.Conn)) error {
	c, err := l.queue.Accept()
	if err != nil {
		return err
	}
	own(c)
	label := c.Label()
	l.binder.Registry.Accepts.Add(label.Provider, "")
	metrics.Log(l.request.Logger, slog.LevelDebug, "accepted", "provider", label.Provider, "local", label.Local, "remote", label.Remote)
	return nil
}

// SetDeadline sets the deadline for blocked and future calls of Accept.
func (l *Listener) SetDeadline(t time.Time) error { return l.queue.SetDeadline(t) }

// Close stops listening. An adopted listener leaves the connections that wait to Accept, for a while.
func (l *Listener) Close() error { return l.close(l.request.Drains) }

// Drain is Close as for an adopted listener.
func (l *Listener) Drain() error { return l.close(true) }

func (l *Listener) close(drains bool) error {
	if l.closed.Swap(true) {
		return net.ErrClosed
	}
	l.binder.forget(l)
	if l.draining.Store(drains); drains {
		defer l.queue.CloseLater()
	} else {
		l.queue.Close()
	}
	return l.closeParts()
}

// abort closes a listener that no program will get.
func (l *Listener) abort() {
	l.queue.Close()
	_ = l.closeParts() // The error that matters is the one that led here.
}

func (l *Listener) closeParts() error {
	errs := []error{l.door.Close()}
	for _, p := range slices.Backward(l.parts) {
		errs = append(errs, p.Close())
	}
	return errors.Join(errs...)
}
