package session

import (
	"context"
	"errors"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// open opens a link on one of the session's endpoints.
func (d *dial) open(ctx context.Context, e *dialedEndpoint) (*ep.Link, error) {
	select {
	case d.session.turns <- struct{}{}:
		defer func() { <-d.session.turns }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r := e.request(d.Spin)
	for !r.wait(ctx, patience(ctx, e.silence())) {
		if w, ok := d.session.mayConnect(e, patience(ctx, connectPatience)); ok {
			if link, err := d.race(ctx, r, w); !errors.Is(err, errDetour) {
				return link, err
			}
		}
	}
	return d.finish(ctx, r)
}

// errDetour says that another path has led nowhere, and that the request still waits.
var errDetour = errors.New("another path has failed")

// race connects an endpoint beside a silent one, and takes whichever link it gets first.
func (d *dial) race(ctx context.Context, r *request, w way) (*ep.Link, error) {
	untilWelcome, cancel := context.WithCancel(ctx)
	defer cancel()
	r.onWelcome(cancel)
	// The listener's silence goes on while an endpoint opens, so that does not pause this dial.
	link, err := d.connect(untilWelcome, d.session.noteBusy, w)
	switch {
	case err != nil && untilWelcome.Err() != nil:
		return d.finish(ctx, r)
	case err != nil && w.detour != nil:
		return nil, errDetour
	case lacksRoom(err): // The request may have the last place, and needs no endpoint.
		for !r.wait(ctx, wire.HandshakeTimeout) {
		}
		return d.finish(ctx, r)
	}
	if answered := r.cancel(); !answered {
		d.retire(r.e)
	}
	return link, err
}

// lacksRoom reports whether a connect failed only for want of room at either
// end. That says nothing against the endpoints that there are.
func lacksRoom(err error) bool {
	if refusal, ok := errors.AsType[*wire.RejectedError](err); ok {
		return refusal.Kind.LacksRoom()
	}
	return ofi.IsShortage(err)
}

// finish ends a request that is settled, or whose dial has given up.
func (d *dial) finish(ctx context.Context, r *request) (*ep.Link, error) {
	link, err := r.finish(ctx, d.Attach)
	if errors.Is(err, errAgain) || errors.Is(err, wire.ErrNoAnswer) {
		d.retire(r.e)
	}
	return link, err
}

// retire takes an endpoint out of the session. The links that it has carry on.
func (d *dial) retire(e *dialedEndpoint) {
	d.session.remove(e)
	e.Home().Lock()
	defer e.Home().FlushAndUnlock()
	e.Retire()
	e.DropOpening()
}
