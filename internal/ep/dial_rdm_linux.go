package ep

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"net/netip"
	"sync"
	"syscall"
)

// A sessionKey picks the session for a dial. A listener can claim to be any
// process, so its host is part of the key.
type sessionKey struct {
	provider *Provider
	process  uint64
	from, to netip.Addr // unset on shm, where the kernel vouches for the user
}

// A dialed is the dialing end of a session, from the moment that it is wanted.
type dialed struct {
	ready    chan struct{} // closed once session or err is set
	session  *session
	err      error
	lastLink uint32 // the shard's lock guards it
}

// sessionIdle keeps a session for the next of a run of short connections.
const sessionIdle = retireDelay

var dialedSessions sync.Map // sessionKey to *dialed

// dialRDM adds a link to the session with the listener's process. The first
// dial's side connection goes to open that session, and the dial starts over.
func (p *Provider) dialRDM(ctx context.Context, local, remote netip.AddrPort, attach Attach) (*Link, error) {
	if err := p.checkHost(remote.Addr(), syscall.ENETUNREACH); err != nil {
		return nil, err
	}
	// A session can reach its idle limit just as a dial arrives, but a new one
	// is far from it: only a faulty listener uses up the rounds.
	for range 4 {
		sc, err := p.dialSide(ctx, local, remote)
		if err != nil {
			return nil, err
		}
		key := sessionKey{provider: p, process: sc.process}
		if !p.local {
			key.from, key.to = sc.local.Addr(), sc.remote.Addr()
		}
		found, known := dialedSessions.LoadOrStore(key, &dialed{ready: make(chan struct{})})
		d := found.(*dialed)
		if !known {
			if local.Port() != 0 { // The port is for the link, so the session needs another.
				reset(sc)
				sc = nil
			}
			go d.open(key, sc, local.Addr(), remote)
		}
		select {
		case <-d.ready:
			err = d.err
		case <-ctx.Done():
			err = ctx.Err()
		}
		if known && err != nil {
			_ = sc.Close()
		}
		if err != nil {
			return nil, err
		}
		if !known {
			continue
		}
		l, err := d.join(ctx, sc, attach)
		if !errors.Is(err, errSessionGone) {
			return l, err
		}
		dialedSessions.CompareAndDelete(key, d)
	}
	return nil, errSessionGone
}

// reset closes sc and frees its port at once.
func reset(sc *side) {
	if tcp, ok := sc.Conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = sc.Close()
}

// open opens the session for every dial that waits for it, so no one dial's
// context may end it.
func (d *dialed) open(key sessionKey, sc *side, from netip.Addr, remote netip.AddrPort) {
	defer close(d.ready)
	forget := func() { dialedSessions.CompareAndDelete(key, d) }
	if sc == nil {
		sc, d.err = key.provider.dialSide(context.Background(), netip.AddrPortFrom(from, 0), remote)
	}
	if d.err == nil {
		d.session, d.err = key.provider.requestSession(sc, forget)
	}
	if d.err != nil {
		forget()
	}
}

func (p *Provider) requestSession(sc *side, onClose func()) (*session, error) {
	ctx := context.Background()
	defer sc.Close()
	defer sc.limit(ctx)()
	var t token
	rand.Read(t[:]) //nolint:errcheck // It never fails.
	if p.local {
		defer unlinkShared(t)
	}

	p.sendRequest(sc, t, 0)
	if _, err := sc.answer(); err != nil {
		return nil, err
	}
	name := sc.record()
	if sc.err != nil {
		return nil, sc.failure()
	}
	ss, err := p.openSession(ctx, sc, t, true)
	if err != nil {
		return nil, err
	}
	if err = ss.meet(sc, name, true); err == nil {
		sc.write(appendRecord(greet(hello, ownReceives).bytes(), ss.name))
		err = ss.start(sc, 0, sessionIdle, onClose)
	}
	if err != nil {
		ss.close()
		return nil, err
	}
	return ss, nil
}

// join asks the listener for a link. It closes sc if it fails.
func (d *dialed) join(ctx context.Context, sc *side, attach Attach) (*Link, error) {
	s := d.session.channel.shard
	s.mu.Lock()
	var l *Link
	err := errSessionGone
	if d.lastLink < math.MaxUint32 { // Numbers are never used twice.
		d.lastLink++
		l, err = d.session.addLink(d.lastLink, sc, attach)
	}
	s.unlock()
	if err != nil {
		_ = sc.Close()
		return nil, err
	}

	done := sc.limit(ctx)
	s.provider.sendRequest(sc, d.session.token, l.id)
	_, err = sc.answer()
	done()

	l.Lock()
	defer l.Unlock()
	switch {
	case err == nil && ctx.Err() != nil:
		err = ctx.Err()
	case err == nil:
		_, _ = sc.Write([]byte{0}) // If it is lost, the listener resets the link.
		l.established = true
		l.keep(sc)
		return l, nil
	case l.closed && l.c.state != open:
		err = errSessionGone
	}
	l.Close()
	_ = sc.Close()
	return nil, err
}
