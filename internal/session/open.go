package session

import (
	"context"
	"errors"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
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
	if !d.awaitAnswer(ctx, r) {
		r.cancel()
		d.session.noteSilence()
		return nil, ErrSilent
	}
	link, err := r.finish(ctx, d.Attach)
	if err == nil {
		confirm(ctx, link, d.session.mayReorder(), d.Spin)
	} else if errors.Is(err, errAgain) || errors.Is(err, wire.ErrNoAnswer) {
		d.session.retire(e)
	}
	return link, err
}

// awaitAnswer reports false if the dial's patience runs out. It has the session connect beside an endpoint that is silent.
func (d *dial) awaitAnswer(ctx context.Context, r *request) bool {
	left := func() time.Duration { return d.patienceLeft(max(r.sentAt-d.unheard, r.e.lastAnswer()), nil) }
	for wait := r.e.silence(); !r.wait(ctx, half(ctx, min(wait, left()))); wait = silenceFloor / 4 {
		over := left() <= 0
		if c := d.session.doubt(r.e, d.DialOptions, half(ctx, connectPatience)); c != nil {
			defer d.session.abandon(c)
		}
		if over {
			return false
		}
	}
	return true
}
