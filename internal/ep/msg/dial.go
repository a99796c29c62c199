// Package msg connects MSG endpoints, with libfabric's own listen, connect and
// accept.
package msg

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ep/ofilane"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// Dial connects an endpoint, and returns its first link.
func Dial(ctx context.Context, p *provider.Provider, o ep.DialOptions) (*ep.Link, error) {
	d, err := provider.Blocking(ctx, p, o.Remote.Addr(), func() (*dial, error) { return newDial(p, o) }, func(d *dial) { d.end(ep.ErrHungUp) })
	if err == nil {
		if d.entry, err = ep.NewEntry(&o, d.source, 2); err != nil {
			d.end(err)
		}
	}
	if err == nil {
		defer d.entry.Close()
		err = d.start()
	}
	if err != nil {
		return nil, ep.SetupError("connect", err)
	}
	o.Phase(ep.Asking)
	if err := d.wait(ctx); err != nil {
		return nil, err
	}
	return d.entry.Finish(ctx)
}

// A dial is the dialing end of a handshake.
type dial struct {
	ep.DialOptions
	source   netip.Addr
	entry    *ep.Entry
	shard    *progress.Shard
	lane     *ofilane.Lane
	endpoint *ep.Endpoint
	welcome  wire.Greeting
	outcome  chan error
}

// newDial opens a lane.
func newDial(p *provider.Provider, o ep.DialOptions) (*dial, error) {
	if p.ResolveBlocks { // That waits for the host.
		o.Phase(ep.Asking)
	}
	path, err := p.Resolve(o.Local, o.Remote)
	o.Phase(ep.SettingUp)
	if err != nil {
		return nil, err
	}
	defer path.Free()
	source, err := p.Set.Source(o.Local.Addr(), o.Remote)
	if err != nil {
		return nil, netutil.Cause(err)
	}
	shard, err := o.Shards.Reserve(p, path)
	if err != nil {
		return nil, err
	}
	d := &dial{DialOptions: o, source: source, shard: shard, outcome: make(chan error, 1)}
	_, err = ofilane.Open(shard, path, func(lane *ofilane.Lane) { d.lane, d.endpoint = lane, lane.Endpoint() })
	return d, err
}

// end closes the endpoint before the dial returns, so that the next can have its local port.
func (d *dial) end(err error) {
	d.shard.Lock()
	d.endpoint.End(err)
	d.shard.FlushAndUnlock()
	d.shard.DoChores()
}

// start sends the hello. Unless it fails, wait gets the outcome.
func (d *dial) start() error {
	err := shake(d.lane, ofi.Endpoint.Connect, func() []byte {
		// The outcome can come before fi_connect returns, since the lock is free meanwhile.
		d.endpoint.Await(ep.Handshake{Dialing: true, OnEvent: d.onEvent, Done: d.done})
		credit := 0 // With none, the listener cannot be the first to send.
		if !d.shard.Provider().DialerSendsFirst {
			credit = d.lane.Offer()
		}
		return wire.RouteOf(d.source, d.Remote).Append(d.entry.Hello(credit).Bytes())
	})
	if err != nil {
		d.shard.DoChores()
	}
	// Providers bind a port that is in use, and fail only here if its peer is the same too.
	if e, ok := errors.AsType[*ofi.Error](err); ok && d.Local.Port() != 0 && syscall.Errno(e.Code) == syscall.EADDRNOTAVAIL {
		return os.NewSyscallError("bind", syscall.EADDRINUSE)
	}
	return err
}

func (d *dial) onEvent(event ofi.Event) {
	if event.Kind != ofi.Connected {
		d.endpoint.End(failure(event))
		return
	}
	g, err := wire.JudgeAnswer(event.Data)
	if err != nil {
		d.endpoint.End(err)
		return
	}
	d.welcome = g
	d.lane.Greeted(g)
	d.lane.Open()
}

func (d *dial) done(err error) {
	if err == nil {
		local, remote := d.lane.Raw().Addrs()
		d.entry.Begin(d.endpoint, d.welcome, local, remote)
	}
	d.outcome <- err
}

func (d *dial) wait(ctx context.Context) error {
	select {
	case err := <-d.outcome:
		return err
	case <-ctx.Done():
		d.end(ctx.Err())
		return ctx.Err()
	}
}

// failure explains an event that has ended a handshake.
func failure(e ofi.Event) error {
	if _, ok := wire.ParseGreeting(e.Data); ok { // An echo of ours is foreign too.
		if _, err := wire.JudgeAnswer(e.Data); err != nil {
			return err
		}
	}
	switch syscall.Errno(e.Code) {
	case 0, syscall.EIO, syscall.ENOPROTOOPT, syscall.ECONNRESET, syscall.ENOTCONN, syscall.EPIPE:
		return wire.ErrForeignAnswer
	}
	return ep.SetupError("connect", &ofi.Error{Call: "fi_connect", Code: e.Code, Detail: e.Detail})
}

// shake makes a lane ready for its peer's first messages, and sends the greeting that compose returns
// with the lock held. After an error the endpoint has ended.
func shake(lane *ofilane.Lane, send func(ofi.Endpoint, []byte) error, compose func() []byte) error {
	e, shard := lane.Endpoint(), lane.Endpoint().Shard()
	err := lane.Call(ofi.Endpoint.Enable)
	shard.Lock()
	defer shard.FlushAndUnlock()
	if err == nil {
		err = lane.PostReceives()
	}
	if err == nil {
		greeting := compose()
		shard.Unlock()
		err = lane.Call(func(raw ofi.Endpoint) error { return send(raw, greeting) })
		shard.Lock()
	}
	if err != nil {
		e.Slot().SetDialing(false) // A failure that names no endpoint is another dial's.
		e.End(err)
	} else if shard.Provider().EventsMoveData { // On a socket the handshake can usually go on at once, which spares a wake-up.
		shard.ReadEventsSoon()
	}
	return err
}
