package ep

import (
	"context"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A session is the RDM endpoint for all connections from one process to
// another. It is a shard of its own with one channel, so whatever its peer
// does to the provider touches no other peer.
//
// The side connection that opened it stays, to tell when the peer has died and
// to wake it.
type session struct {
	token   token
	channel *channel
	bell    *bell
	name    []byte // the endpoint's, for the peer
}

// firstJoin is the least time that a new session waits for its first link.
const firstJoin = time.Second

// openSession opens this end's endpoint. The caller must start it or close it.
func (p *Provider) openSession(ctx context.Context, sc *side, t token, dialer bool) (ss *session, err error) {
	if !workers.run(ctx, sc.remote.Addr(), func() { ss, err = p.newSession(sc, t, dialer) }) {
		return nil, ctx.Err()
	}
	return ss, err
}

func (p *Provider) newSession(sc *side, t token, dialer bool) (*session, error) {
	var local netip.AddrPort
	if p.byAddress {
		local = netip.AddrPortFrom(sc.local.Addr(), 0)
	}
	path, err := p.lib().Resolve(p.spec, local, netip.AddrPort{})
	if err != nil {
		return nil, unavailablef("it has no endpoint to give at %v: %s: %w", sc.local.Addr(), p.hint, err)
	}
	defer path.Free()
	if p.local {
		path.SetName(regionName(t, dialer))
	}
	d, err := path.OpenDomain(2 * p.spec.Depth)
	if err != nil {
		return nil, err
	}

	b := &bell{Domain: d, fd: -1}
	var domain wakingDomain = &notices{bell: b}
	if p.local {
		if domain, err = openMailbox(b, t, dialer, sc.sameProcess()); err != nil {
			d.Close()
			return nil, err
		}
	}
	s := newShard(p, p.deviceOf(path), domain, 1)
	s.expecting, s.reserved = domain.expecting, 1
	new(group).start(s)

	s.mu.Lock()
	defer s.unlock()
	c, err := s.newChannel()
	if err != nil {
		s.unreserve()
		return nil, err
	}
	ss := &session{token: t, channel: c, bell: b}
	c.shared, c.onClose = true, b.hangUp
	ep, err := domain.Open(path)
	if err == nil {
		b.endpoint = ep.ID()
		err = c.bind(ep)
	}
	if err == nil {
		ss.name, err = ep.Name()
	}
	if err != nil {
		c.end(err)
		return nil, err
	}
	return ss, nil
}

func (ss *session) close() {
	s := ss.channel.shard
	s.mu.Lock()
	defer s.unlock()
	ss.channel.end(errHungUp)
}

// meet makes the named endpoint the session's peer, and posts receives for it.
func (ss *session) meet(sc *side, name []byte, dialer bool) error {
	c, p := ss.channel, ss.channel.shard.provider
	if want := regionName(ss.token, !dialer) + "\x00"; p.local && string(name) != want {
		return Violation("its shared memory is called %q, and not %q", name, want)
	}
	c.shard.mu.Lock()
	defer c.shard.unlock()
	if c.state != connecting {
		return c.err
	}
	if err := c.ep.Connect(name); err != nil {
		return err
	}
	// Or a peer could have us connect to any host that it likes.
	if _, at := c.ep.Addrs(); p.byAddress && at.Addr().WithZone("") != sc.remote.Addr().WithZone("") {
		return unavailablef("the peer's endpoint is at %v but it connected from %v: RDM does not cross NAT", at.Addr(), sc.remote.Addr())
	}
	c.replenish()
	return c.err
}

// start takes over the side connection, and returns once a message from the
// peer has crossed the fabric. The listener sends first, having been the last
// to learn its peer's name; its credit lets it.
func (ss *session) start(sc *side, credit uint8, idleLimit time.Duration, onClose func()) error {
	fd, err := duplicate(sc)
	if err != nil {
		return err
	}
	c, s := ss.channel, ss.channel.shard
	outcome := make(chan error, 1)
	s.mu.Lock()
	if err = c.err; err == nil {
		err = ss.bell.attach(fd)
	}
	if err != nil {
		s.unlock()
		_ = unix.Close(fd)
		return err
	}
	c.onClose = func() { ss.bell.hangUp(); onClose() }
	c.greeted(greeting{process: sc.process, credit: credit})
	if credit == 0 {
		c.advertised = c.posted()
	}
	c.state, c.idleLimit, c.askAck = open, idleLimit, credit > 0
	c.expect(func(err error) {
		s.domain.Seal()
		c.idleAt = after(s.clock(), max(idleLimit, firstJoin))
		c.schedule(c.idleAt)
		outcome <- err
	})
	c.deliver() // The listener's first message can complete before the dialer gets here.
	c.touch()
	s.unsettled = true
	s.unlock()
	return <-outcome
}

// duplicate returns a descriptor for sc's socket that Go's poller does not have.
func duplicate(sc *side) (fd int, err error) {
	raw, err := sc.Conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return -1, err
	}
	if ctlErr := raw.Control(func(from uintptr) { fd, err = unix.FcntlInt(from, unix.F_DUPFD_CLOEXEC, 0) }); ctlErr != nil {
		return -1, ctlErr
	}
	return fd, os.NewSyscallError("dup", err)
}

// addLink adds a link with sc's addresses. The shard's lock must be held.
func (ss *session) addLink(id uint32, sc *side, attach Attach) (*Link, error) {
	c := ss.channel
	if c.state != open || c.links[id] != nil {
		return nil, errSessionGone
	}
	l := c.addLink(id, attach)
	l.Local, l.Remote = sc.local, sc.remote
	return l, nil
}

// keep holds sc open, and with it its port, for as long as the link lives.
func (l *Link) keep(sc *side) {
	if l.onClose = func() { _ = sc.Close() }; l.closed {
		l.onClose()
	}
}

// A wakingDomain is a domain that a bell completes.
type wakingDomain interface {
	ofi.Domain
	expecting() bool
}
