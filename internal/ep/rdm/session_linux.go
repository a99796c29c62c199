package rdm

import (
	"context"
	"net/netip"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A session is the RDM endpoint for all connections from one process to
// another. It has a shard of its own, so whatever its peer does to the provider
// touches no other peer. The shard's lock guards all but the name.
type session struct {
	identity
	shard    *progress.Shard
	endpoint *ep.Endpoint
	raw      ofi.Endpoint
	socket   *wakeSocket
	name     []byte // the endpoint's, for the peer
}

// openSession opens this end's endpoint. The caller must start it or close it.
func openSession(ctx context.Context, p *provider.Provider, cs *control, id identity) (s *session, err error) {
	if !provider.Workers.Run(ctx, cs.remote.Addr(), func() { s, err = newSession(p, cs, id) }) {
		return nil, ctx.Err()
	}
	return s, err
}

func newSession(p *provider.Provider, cs *control, id identity) (*session, error) {
	var local netip.AddrPort
	if p.IPEndpoints {
		local = netip.AddrPortFrom(cs.local.Addr(), 0)
	}
	path, err := p.Library().Resolve(p.Spec, local, netip.AddrPort{})
	if err != nil {
		return nil, provider.Unavailablef("it has no endpoint to give at %v: %s: %w", cs.local.Addr(), p.Needs, err)
	}
	defer path.Free()
	s := &session{identity: id, socket: &wakeSocket{fd: -1}}
	domain, err := mediumOf(p).openDomain(path, progress.Ops(p, 1), id, cs, s.socket)
	if err != nil {
		return nil, err
	}
	s.shard = progress.Start(progress.Config{Provider: p, Device: p.DeviceOf(path), Domain: domain, Size: 1, Expecting: domain.expecting})

	s.shard.Lock()
	defer s.shard.Unlock()
	if s.endpoint, err = ep.New(s.shard); err != nil {
		return nil, err
	}
	if err := s.bind(path); err != nil {
		s.endpoint.End(err)
		return nil, err
	}
	return s, nil
}

func (s *session) bind(path ofi.Path) (err error) {
	if s.raw, err = s.shard.Domain().Open(path); err != nil {
		return err
	}
	s.socket.endpoint = s.raw.ID()
	if err := s.endpoint.Bind(s.raw); err != nil {
		return err
	}
	s.name, err = s.raw.Name()
	return err
}

func (s *session) close() {
	s.shard.Lock()
	defer s.shard.Unlock()
	s.endpoint.End(ep.ErrHungUp)
}

// setPeer makes the named endpoint the session's peer, and posts receives for
// it. It returns the credit for this end's greeting, if it is the dialer.
func (s *session) setPeer(cs *control, name []byte) (credit int, err error) {
	p := s.shard.Provider()
	if err := mediumOf(p).checkName(s.identity, name); err != nil {
		return 0, err
	}
	s.shard.Lock()
	defer s.shard.Unlock()
	if err := s.endpoint.Err(); err != nil {
		return 0, err
	}
	if err := s.raw.Connect(name); err != nil {
		return 0, err
	}
	// Without this check, a peer could have us connect to any host that it likes.
	if _, at := s.raw.Addrs(); p.IPEndpoints && at.Addr().WithZone("") != cs.remote.Addr().WithZone("") {
		return 0, provider.Unavailablef("the peer's endpoint is at %v but it connected from %v: RDM does not cross NAT", at.Addr(), cs.remote.Addr())
	}
	if err := s.endpoint.PostReceives(); err != nil || !s.dialer {
		return 0, err
	}
	return s.endpoint.Offer(), nil
}

// start takes over the control socket, and returns once a message from the
// peer has crossed the fabric. The listener sends first, having been the last
// to learn its peer's name; its credit lets it.
func (s *session) start(cs *control, credit uint8, idleLimit time.Duration, onClose func()) error {
	outcome := make(chan error, 1)
	s.shard.Lock()
	err := s.endpoint.Err()
	if err == nil {
		err = s.socket.attach(cs)
	}
	if err != nil {
		s.shard.Unlock()
		return err
	}
	s.endpoint.Share(idleLimit, func() {
		s.socket.detach()
		onClose()
	})
	s.endpoint.Greeted(wire.Greeting{Process: cs.process, Credit: credit})
	s.endpoint.Await(ep.Handshake{Done: func(err error) {
		s.shard.Domain().Seal()
		s.endpoint.EndIfIdle(max(idleLimit, firstJoin))
		outcome <- err
	}})
	s.endpoint.OpenOnAnswer()
	s.shard.Unlock()
	return <-outcome
}
