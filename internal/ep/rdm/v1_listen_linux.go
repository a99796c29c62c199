package rdm

import (
	"context"
	"errors"
	"os"
	"sync"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// An acceptedSession is the listening end of a session, from the moment that it
// is asked for. It belongs to the process, and outlives the listener that opened it.
type acceptedSession struct {
	// ready is closed when the handshake has ended. The dialer's ends first, so
	// a link may have to wait for that.
	ready    chan struct{}
	endpoint *endpoint // It stays nil if the handshake fails.
}

var acceptedSessions sync.Map // wire.Token to *acceptedSession

func (l *listener) admitV1Session(ctx context.Context, cs *control, req wire.Request) error {
	s := &acceptedSession{ready: make(chan struct{})}
	defer close(s.ready)
	if _, taken := acceptedSessions.LoadOrStore(req.Token, s); taken {
		return errors.New("the dialer asked for a session that exists")
	}
	release, verdict := l.Gate.AdmitEndpoint(cs.remote)
	if verdict != wire.Welcome {
		acceptedSessions.Delete(req.Token)
		return cs.reply(verdict)
	}
	forget := func() {
		acceptedSessions.Delete(req.Token)
		release()
	}
	err := l.connect(ctx, cs, req, wire.Greet(wire.Welcome, 0), func(e *endpoint) {
		s.endpoint = e
		e.OnClose(forget)
		// It is the dialer that ends an idle session, unless it is gone.
		e.Share(ep.Sharing{IdleLimit: wire.HandshakeTimeout, V1: true})
		e.ExpectLink(wire.HandshakeTimeout)
	})
	if err != nil {
		forget()
	}
	return err
}

// findSession returns nil if the token names no session that is open.
func findSession(t wire.Token) *endpoint {
	found, ok := acceptedSessions.Load(t)
	if !ok {
		return nil
	}
	s := found.(*acceptedSession)
	<-s.ready
	return s.endpoint
}

func (l *listener) admitV1Link(cs *control, req wire.Request) (*ep.Link, error) {
	if cs.err != nil {
		return nil, nil
	}
	e := findSession(req.Token)
	if e == nil {
		_ = cs.reply(wire.RefusedSession) // The dialer opens another.
		return nil, nil
	}
	place, verdict := l.Gate.AdmitLink(cs.remote)
	if verdict != wire.Welcome {
		return nil, cs.reply(verdict)
	}
	link, verdict := joinSession(e, req.Link, cs, place)
	_ = cs.reply(verdict)
	return link, nil
}

// joinSession adds a link that has a place, and queues it for Accept.
func joinSession(e *endpoint, id uint32, cs *control, place ep.Place) (*ep.Link, wire.Kind) {
	e.Shard().Lock()
	defer e.Shard().Unlock()
	link := e.AddLink(id, nil)
	if link == nil {
		place.Cancel()
		return nil, wire.RefusedSession
	}
	if !place.Deliver(link, cs.local) {
		return nil, wire.RefusedClosed
	}
	return link, wire.Welcome
}

// awaitV1Confirmation resets the link if its dialer has given up. The dialer
// may have said so before the link was known.
func awaitV1Confirmation(cs *control, link *ep.Link) {
	_, err := cs.Read(make([]byte, 1))
	link.Shard().Lock()
	defer link.Shard().Unlock()
	cs.keepFor(link)
	if err != nil && link.Status().Received == 0 && !errors.Is(err, os.ErrDeadlineExceeded) {
		link.Reset(syscall.ECONNRESET)
	}
}
