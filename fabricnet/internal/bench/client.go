package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/fabricnet/fabricnet"
)

// A Client runs trials against one server.
type Client struct {
	Config   fabricnet.Config
	Duration time.Duration // is the length of a trial's timed part
	Provider string        // must be taken by every fabricnet connection, if set

	server *control
}

// Connect opens the control connection, which lasts until Close or the end of ctx.
func (c *Client) Connect(ctx context.Context, address string) (err error) {
	c.server, err = dialControl(ctx, address)
	return err
}

// Close lets the server turn to another client.
func (c *Client) Close() error { return c.server.close() }

// Trial sets both processes up for w, and runs it once.
func (c *Client) Trial(ctx context.Context, w Workload, via Transport) (Sample, error) {
	limit := 2*c.Duration + StallLimit + w.Patience
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("stalled for %v: try 'fabricnet check'", limit))
	defer cancel()

	var started reply
	if err := c.server.call(request{Op: opStart, Workload: w.Name, Transport: via}, &started); err != nil {
		return Sample{}, err
	}
	s := &Session{Client: c, Context: ctx, Size: w.Size, Transport: via, Host: hostOf(c.server.conn.RemoteAddr()), address: started.Address}
	if via != ViaUnix {
		s.address = net.JoinHostPort(s.Host, started.Address)
	}
	undo, err := w.setUp(ctx, End{Config: c.Config, Host: s.Host, Remote: !c.server.oneHost()})
	if err != nil {
		return Sample{}, c.stopServer(err)
	}
	stop := context.AfterFunc(ctx, s.held.close)
	sample, err := w.Client(s)
	stop()
	s.held.close()
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if undoErr := undo(); undoErr != nil {
		return Sample{}, errors.Join(err, undoErr)
	}
	return sample, c.stopServer(err)
}

// stopServer ends the server's side of a trial that returned err, unless that
// ends the whole run.
func (c *Client) stopServer(err error) error {
	if err != nil && !errors.As(err, new(Shortfall)) {
		return err
	}
	return cmp.Or(c.server.call(request{Op: opStop}, new(reply)), err)
}

// usage sums the counters of both processes.
func (c *Client) usage() (Usage, error) {
	var rep reply
	err := c.server.call(request{Op: opUsage}, &rep)
	return rep.Usage.plus(1, readUsage()), err
}
