package rdm

import (
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"sync"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// In version 1, a session is the one endpoint for all the links from one process
// to another. Each link has a further control socket, which carries its
// handshake and holds its port.

// A sessionKey picks the session for a dial. A listener can claim to be any
// process, so its host is part of the key.
type sessionKey struct {
	provider *provider.Provider
	process  uint64
	hosts    [2]netip.Addr
}

// A dialedSession is the dialing end of a session, from the moment that it is wanted.
type dialedSession struct {
	ready chan struct{} // It is closed once endpoint or err is set.
	*endpoint
	err      error
	lastLink uint32 // The shard's lock guards it.
}

var dialedSessions sync.Map // sessionKey to *dialedSession

var errSessionGone = errors.New("connect: the listener has ended the session with this process")

// dialV1 adds a link to the session with the listener's process. The first
// dial's control socket goes to open that session, and the dial starts over.
func dialV1(ctx context.Context, p *provider.Provider, cs *control, o ep.DialOptions) (*ep.Link, error) {
	// A session can reach its idle limit just as a dial arrives, but a new one
	// is far from it: only a faulty listener uses up the rounds.
	const rounds = 4
	for round := 1; ; round++ {
		link, err := joinOrOpen(ctx, p, cs, o)
		if !errors.Is(err, errSessionGone) || round == rounds {
			return link, err
		}
		if cs, err = dialControl(ctx, p, o); err != nil {
			return nil, err
		}
	}
}

// joinOrOpen uses cs up. It returns errSessionGone if the dial needs another.
func joinOrOpen(ctx context.Context, p *provider.Provider, cs *control, o ep.DialOptions) (*ep.Link, error) {
	key := sessionKey{p, cs.peer.Process, cs.hosts}
	found, known := dialedSessions.LoadOrStore(key, &dialedSession{ready: make(chan struct{})})
	d := found.(*dialedSession)
	if !known {
		if o.Local.Port() != 0 { // The port is for the link, so the session needs another.
			cs.reset()
			cs = nil
		}
		anyPort := ep.DialOptions{Local: netip.AddrPortFrom(o.Local.Addr(), 0), Remote: o.Remote}
		if provider.ForeignNamespace() != "" { // Another goroutine would open sockets elsewhere.
			d.open(key, cs, anyPort)
		} else {
			go d.open(key, cs, anyPort)
		}
		if err := d.wait(ctx); err != nil {
			return nil, err
		}
		return nil, errSessionGone
	}
	if err := d.wait(ctx); err != nil {
		_ = cs.Close()
		return nil, err
	}
	link, err := d.join(ctx, cs, o.Attach)
	if errors.Is(err, errSessionGone) {
		dialedSessions.CompareAndDelete(key, d)
	}
	return link, err
}

// wait returns when the session is open, or has failed to.
func (d *dialedSession) wait(ctx context.Context) error {
	select {
	case <-d.ready:
		return d.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// open opens the session for every dial that waits for it, so no one dial's
// context may end it.
func (d *dialedSession) open(key sessionKey, cs *control, o ep.DialOptions) {
	defer close(d.ready)
	ctx := context.Background()
	forget := func() { dialedSessions.CompareAndDelete(key, d) }
	if cs == nil {
		cs, d.err = dialControl(ctx, key.provider, o)
	}
	if d.err == nil {
		d.err = connect(ctx, ctx, key.provider, cs, func(e *endpoint, _ wire.Greeting) {
			d.endpoint = e
			e.OnClose(forget)
			e.Share(ep.Sharing{IdleLimit: v1SessionIdle, Dialing: true, V1: true})
			e.ExpectLink(wire.HandshakeTimeout) // A busy listener takes seconds to greet the first link.
		})
	}
	if d.err != nil {
		forget()
	}
}

// join asks the listener for a link. It closes cs if it fails.
func (d *dialedSession) join(ctx context.Context, cs *control, attach ep.Attach) (*ep.Link, error) {
	l, id := d.addLink(cs, attach)
	if l == nil {
		_ = cs.Close()
		return nil, errSessionGone
	}

	shard := d.Shard()
	done := cs.limit(ctx)
	cs.request(shard.Provider(), d.token, id)
	_, err := cs.answer()
	done()

	shard.Lock()
	defer shard.Unlock()
	switch {
	case err == nil && ctx.Err() != nil:
		err = ctx.Err()
	case err == nil:
		_, _ = cs.Write([]byte{0}) // If it is lost, the listener resets the link.
		cs.keepFor(l)
		return l, nil
	case d.Err() != nil:
		err = errSessionGone
	}
	l.Discard()
	_ = cs.Close()
	return nil, err
}

// addLink returns nil if the session is of no more use. The link has its stream
// already, since frames can overtake the listener's answer.
func (d *dialedSession) addLink(cs *control, attach ep.Attach) (*ep.Link, uint32) {
	d.Shard().Lock()
	defer d.Shard().Unlock()
	if d.lastLink == math.MaxUint32 { // Numbers are never used twice.
		return nil, 0
	}
	d.lastLink++
	l := d.AddLink(d.lastLink, nil)
	if l != nil {
		l.Establish(cs.local, cs.remote, attach)
	}
	return l, d.lastLink
}

// keepFor holds the socket open, and with it its port, for as long as the link
// lives. The link's lock must be held.
func (cs *control) keepFor(l *ep.Link) { l.OnClose(func() { _ = cs.Close() }) }

// reset closes the socket and frees its port at once.
func (cs *control) reset() {
	if tcp, ok := cs.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = cs.Close()
}
