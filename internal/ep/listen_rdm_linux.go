package ep

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"
)

// acceptedSessions holds the listening ends of sessions. They belong to the
// process, and outlive the listener that opened them.
var acceptedSessions sync.Map // token to *session

// sideListener is a Listener for an RDM provider.
type sideListener struct {
	provider *Provider
	ListenOptions
	ln     net.Listener
	cancel context.CancelFunc // ends the handshakes
}

func (p *Provider) listenRDM(o ListenOptions) (Listener, error) {
	l := &sideListener{provider: p, ListenOptions: o}
	var err error
	if p.local {
		l.ln, l.ListenOptions.Addr, err = listenUnix(o.Network, o.Addr)
	} else if l.ln, err = (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), o.Network, o.Addr.String()); err == nil {
		bound := addrPort(l.ln.Addr())
		l.ListenOptions.Addr = netip.AddrPortFrom(bound.Addr().WithZone(o.Addr.Addr().Zone()), bound.Port())
	}
	if err != nil {
		return nil, withoutOp(err)
	}
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(context.Background())
	go l.serve(ctx)
	return l, nil
}

func (l *sideListener) Addr() netip.AddrPort { return l.ListenOptions.Addr }

func (l *sideListener) Close() error {
	l.cancel()
	return withoutOp(l.ln.Close())
}

func (l *sideListener) serve(ctx context.Context) {
	for ctx.Err() == nil {
		c, err := l.ln.Accept()
		if err == nil {
			go l.answer(ctx, c)
			continue
		}
		// Out of descriptors: nothing says when one is free again.
		select {
		case <-ctx.Done():
		case <-time.After(lastRetry):
		}
	}
}

// answer takes one side connection through its handshake.
func (l *sideListener) answer(ctx context.Context, c net.Conn) {
	sc := &side{Conn: c}
	if !l.provider.local {
		sc = tcpSide(c)
	} else if !sameUser(c) {
		_ = c.Close()
		return
	}
	link, err := l.negotiate(ctx, sc)
	if err != nil && sc.err == nil {
		l.Acceptor.Refused(sc.remote, setupError("accept", err))
	}
	if link == nil {
		_ = c.Close()
		return
	}

	// A dialer that has given up may have said so before the link was known.
	_, err = c.Read(make([]byte, 1))
	link.Lock()
	defer link.Unlock()
	if link.keep(sc); err != nil && link.received == 0 && !errors.Is(err, os.ErrDeadlineExceeded) {
		link.reset(syscall.ECONNRESET)
	}
}

func (l *sideListener) negotiate(ctx context.Context, sc *side) (*Link, error) {
	detach := sync.OnceFunc(sc.limit(ctx))
	defer detach()
	reply := func(verdict uint8) error {
		if sc.write(greet(verdict, 0).bytes()); verdict != welcome {
			return errors.New(refusalText(verdict))
		}
		return nil
	}
	g, verdict := judgeHello(sc.read(greetingLen))
	if err := reply(verdict); err != nil {
		return nil, err
	}
	sc.process = g.process
	req, ok := parseRequest(sc.record())
	if sc.err != nil || !ok {
		return nil, reply(refusedMalformed)
	}
	if l.provider.local {
		sc.local, sc.remote = req.listener, req.dialer
	}
	if req.link == 0 {
		return nil, l.admitSession(ctx, sc, req)
	}

	// Once Accept has the link, closing the listener must not stop the welcome.
	if detach(); sc.err != nil {
		return nil, nil
	}
	found, ok := acceptedSessions.Load(req.token)
	if !ok {
		_ = reply(refusedSession) // The dialer opens another.
		return nil, nil
	}
	if verdict = l.admit(sc.remote, welcome); verdict != welcome {
		return nil, reply(verdict)
	}
	link, verdict := l.join(found.(*session), req.link, sc)
	_ = reply(verdict)
	return link, nil
}

// join adds a link that has a place in the backlog, and queues it for Accept.
func (l *sideListener) join(ss *session, id uint32, sc *side) (*Link, uint8) {
	s := ss.channel.shard
	s.mu.Lock()
	defer s.unlock()
	link, err := ss.addLink(id, sc, l.Acceptor.Attach)
	if err != nil {
		l.Acceptor.Release()
		return nil, refusedSession
	}
	if link.established = true; !l.Acceptor.Deliver(link) {
		link.Close()
		return nil, refusedClosed
	}
	return link, welcome
}

// openings bounds the sessions in handshake with other hosts: an endpoint can
// take tens of megabytes, and a client need only ask for one.
var openings = newLimiter(16, 4)

func (l *sideListener) admitSession(ctx context.Context, sc *side, req request) (err error) {
	if l.provider.local {
		return l.grantSession(ctx, sc, req)
	}
	ctx, cancel := context.WithTimeout(ctx, HandshakeTimeout)
	defer cancel()
	openings.run(ctx, sc.remote.Addr(), func() { err = l.grantSession(ctx, sc, req) })
	return err
}

func (l *sideListener) grantSession(ctx context.Context, sc *side, req request) (err error) {
	p := l.provider
	if _, taken := acceptedSessions.Load(req.token); taken {
		return errors.New("the dialer asked for a session that exists")
	}
	var ss *session
	if p.local {
		defer unlinkShared(req.token)
	}
	if v := p.lib().Version(); p.local && req.library != v {
		err = fmt.Errorf("it has libfabric %v and the dialer %v, and shared memory needs one release on both ends", v, req.library)
	} else {
		ss, err = p.openSession(ctx, sc, req.token, false)
	}
	if errors.Is(err, syscall.ENOMEM) {
		sc.write(greet(refusedResources, 0).bytes())
		return err
	} else if err != nil {
		sc.write(appendRecord(greet(refusedPath, 0).bytes(), []byte(err.Error())))
		return err
	}

	sc.write(appendRecord(greet(welcome, 0).bytes(), ss.name))
	g, _ := parseGreeting(sc.read(greetingLen))
	name := sc.record()
	if err = sc.err; err == nil {
		err = ss.meet(sc, name, false)
	}
	if err == nil {
		forget := func() { acceptedSessions.CompareAndDelete(req.token, ss) }
		acceptedSessions.Store(req.token, ss)
		// It is the dialer that ends an idle session, unless it is gone.
		if err = ss.start(sc, g.credit, HandshakeTimeout, forget); err != nil {
			forget()
		}
	}
	if err != nil {
		ss.close()
	}
	return err
}
