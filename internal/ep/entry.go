package ep

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// ErrStartOver ends a dial whose endpoint the listener has dropped on its way in. That may have
// closed, or tired of a process that was held up.
var ErrStartOver = wire.Rejected(wire.RefusedClosed)

// An Entry is the dialer's way in: it connects an endpoint's control sockets, shows the listener that
// they are its own, and establishes the first link. It is that link's [Opening].
type Entry struct {
	options *DialOptions
	sockets []control.Socket // that nobody else has taken over
	began   time.Time
	source  netip.Addr
	ports   [2]uint16
	pass    wire.Pass
	vouched bool

	endpoint      *Endpoint
	link          *Link
	welcome       wire.Greeting
	local, remote netip.AddrPort

	// The shard's lock guards these.
	waiter progress.Waiter
	steps  []wire.Step // that the listener has sent
	err    error
}

// NewEntry binds so many control sockets on the address that the dial leaves from. Close must follow.
func NewEntry(o *DialOptions, source netip.Addr, sockets int) (*Entry, error) {
	n := &Entry{options: o, began: time.Now(), source: source}
	for i := range sockets {
		s, err := o.Network.Bind(source)
		if err != nil {
			n.Close()
			return nil, err
		}
		n.sockets, n.ports[i] = append(n.sockets, s), s.Port()
	}
	return n, nil
}

// Close frees the sockets that are left. No shard's lock may be held.
func (n *Entry) Close() { control.Reset(n.sockets...) }

// Hello returns the dialer's greeting. It needs no lock.
func (n *Entry) Hello(credit int) wire.Greeting {
	g := wire.Greet(wire.Hello, credit)
	g.Sockets, g.Ticket = n.ports, n.options.Ticket.ID
	if n.options.Spares {
		g.Flags |= wire.FlagSpares
	}
	if e := n.options.Move; e != nil {
		if g.Flags |= wire.FlagMove; e.Lost() {
			g.Flags |= wire.FlagLost
		}
	}
	if n.options.Share != nil {
		g.Flags |= wire.FlagShare
	}
	if n.options.Local.Port() != 0 {
		g.Flags |= wire.FlagNamedPort
	}
	return g
}

// Begin takes an endpoint whose handshake has just succeeded, and its addresses.
func (n *Entry) Begin(e *Endpoint, welcome wire.Greeting, local, remote netip.AddrPort) {
	if as := n.options.As; as.Local.IsValid() {
		local, remote = netip.AddrPortFrom(as.Local, local.Port()), as.Remote
	}
	if welcome.Port != 0 {
		local = netip.AddrPortFrom(local.Addr(), welcome.Port)
	}
	n.endpoint, n.welcome, n.local, n.remote = e, welcome, local, remote
	n.link = e.AddLink(0, n)
}

// Finish follows Begin, without the lock. It returns the first link, which has yet to be
// confirmed, or else ends the endpoint. A dial that wants no link gets nil.
func (n *Entry) Finish(ctx context.Context) (*Link, error) {
	n.options.Phase(Entering)
	err := n.getIn(ctx)
	if err == nil && !n.vouched && n.options.Ticket.ID != 0 {
		err = &BarredError{errors.New("its control sockets have not got in")}
	}
	e := n.endpoint
	if old := n.options.Move; old != nil {
		defer old.setMoving(false)
		if err == nil && old.TakeLane(e, nil) {
			return nil, nil
		}
		err = cmp.Or(err, ErrStartOver)
	}
	if err == nil && n.options.Admitted != nil {
		path := Addrs{n.source, n.options.Remote}
		n.options.Admitted(Admitted{e, n.pass, cmp.Or(n.options.As, path), path})
	}
	e.home.Lock()
	defer e.home.FlushAndUnlock()
	if err == nil {
		err = n.failure()
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		e.End(ErrHungUp)
		return nil, err
	}
	if n.options.Share != nil && n.welcome.Shares() {
		n.options.Share(e, n.welcome, n.local, n.remote)
	}
	if n.options.Attach == nil {
		n.link.Close()
		return nil, nil
	}
	n.link.SetPeerWindow(n.welcome.Window)
	n.link.EstablishDialed(n.local, n.remote, n.options.Attach)
	return n.link, nil
}

// getIn does what the welcome asks for.
func (n *Entry) getIn(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, entryPatience+4*time.Since(n.began))
	defer cancel()
	long, cancel := context.WithTimeout(ctx, wire.HandshakeTimeout)
	defer cancel()
	switch port := n.welcome.Sockets[0]; {
	case n.welcome.Flags&wire.FlagProof != 0 && n.options.BesideKernel:
		return n.prove(brief, long)
	case n.welcome.Flags&wire.FlagProof != 0:
		return n.prove(long, long)
	case port == 0:
		return nil
	case port == n.options.Remote.Port():
		return n.knock(long)
	case n.options.OnBlocked == nil:
		return nil
	case n.connect(brief, long, netip.AddrPortFrom(n.options.Remote.Addr(), port)) == nil:
		if _, err := n.await(long, 0); err != nil {
			return err
		}
		return n.tellSecret(long)
	case ctx.Err() == nil:
		n.options.OnBlocked()
	}
	return nil
}

// prove gets in at the listener's own TCP port. If the sockets are not held by the end of first, they have gone elsewhere.
func (n *Entry) prove(first, rest context.Context) error {
	if err := n.connect(first, rest, n.options.Remote); err != nil {
		return &BarredError{err}
	}
	switch _, err := n.await(first, 0); {
	case netutil.IsTimeout(err):
		return &BarredError{err}
	case err != nil:
		return err
	}
	return n.tellSecret(rest)
}

// knock gets in at the port that the provider has just reached itself. A load balancer may give
// the sockets to another listener on tcp, which ends them at the knock. The endpoint then does without.
// A refusal is a firewall's, or that of a listener which has just closed, and so holds for the endpoint too.
func (n *Entry) knock(ctx context.Context) error {
	if err := n.connect(ctx, ctx, n.options.Remote); errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) {
		return ErrStartOver
	} else if err != nil {
		return err
	}
	open, ended := context.WithCancel(ctx)
	defer ended()
	var watching sync.WaitGroup
	for _, s := range n.sockets {
		_, _ = s.WriteNow([]byte{wire.Knock}) // Peek fails too.
		watching.Go(func() {
			defer ended()
			_, _ = s.Peek(make([]byte, 1)) // The listener would not write.
		})
	}
	_, err := n.await(open, 0)
	elsewhere := errors.Is(err, context.Canceled) && ctx.Err() == nil
	n.setReadDeadline(time.Unix(1, 0))
	watching.Wait()
	n.setReadDeadline(time.Time{})
	switch {
	case elsewhere:
		return nil
	case err != nil:
		return err
	}
	return n.tellSecret(ctx)
}

func (n *Entry) setReadDeadline(t time.Time) {
	for _, s := range n.sockets {
		_ = s.SetReadDeadline(t) // It is open.
	}
}

// connect has the first socket show whether the port can be reached.
func (n *Entry) connect(first, rest context.Context, to netip.AddrPort) error {
	for _, s := range n.sockets {
		if err := s.Connect(first, to); err != nil {
			return timedOut(err)
		}
		first = rest
	}
	return nil
}

// timedOut keeps the end of the entry's own patience from looking like the end of the dial's.
func timedOut(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return os.NewSyscallError("connect", syscall.ETIMEDOUT)
	}
	return err
}

// tellSecret writes to sockets that the listener holds, and waits for it to vouch for them.
func (n *Entry) tellSecret(ctx context.Context) error {
	o, home := n.options, n.endpoint.home
	if o.Move != nil {
		o.Move.setMoving(true)
	}
	home.Lock()
	if o.Move != nil { // The listener gives this lane away as it vouches, so it could not say that again by the socket.
		n.endpoint.ExpectFailover(false, func() { n.endpoint.End(ErrStartOver) })
	}
	secret := wire.Secret{Token: n.steps[0].Value, Nonce: o.Network.Random()}
	answer := secret.Nonce
	if o.Ticket.ID != 0 {
		secret.Nonce, answer = o.Ticket.Proofs(wire.RouteOf(n.source, o.Remote), n.ports, secret.Token)
	}
	for _, s := range n.sockets {
		_, _ = s.WriteNow(secret.Bytes()) // Without it, the listener ends the endpoint.
	}
	// The listener may spill as soon as it has the secret.
	if lane, ok := n.endpoint.lane.(Spiller); ok && n.endpoint.IsOpen() {
		lane.UseSockets(n.sockets[1], n.sockets[0])
		n.sockets = nil
	}
	home.FlushAndUnlock()
	step, err := n.await(ctx, 1)
	if err == nil && step.Value != answer {
		return &BarredError{wire.Violation("it does not have the TCP port that it answers for, or is another listener")}
	}
	n.vouched, n.pass = err == nil, wire.ParsePass(step.Body)
	return err
}

// await returns the listener's i'th step. The endpoint does not move before it has got in.
func (n *Entry) await(ctx context.Context, i int) (wire.Step, error) {
	defer context.AfterFunc(ctx, n.waiter.Wake)()
	for shard := n.endpoint.Shard(); ; shard.Wait(&n.waiter, 0, progress.ForAnswer, 0) {
		shard.Lock()
		steps, over, err := n.steps, n.err != nil || ctx.Err() != nil, n.failure()
		shard.FlushAndUnlock()
		switch {
		case len(steps) > i:
			return steps[i], nil
		case over:
			return wire.Step{}, cmp.Or(err, timedOut(ctx.Err()))
		}
	}
}

// failure returns why the link cannot open any more, or nil. It needs the lock.
func (n *Entry) failure() error {
	err := cmp.Or(n.err, n.endpoint.err)
	if _, violation := errors.AsType[*wire.ProtocolError](err); !violation && errors.Is(err, syscall.ECONNRESET) {
		return ErrStartOver
	}
	return err
}

// OnStep implements [Opening].
func (n *Entry) OnStep(s wire.Step) error {
	if order := []wire.StepKind{wire.StepHeld, wire.StepVouched}; len(n.steps) >= len(order) || s.Kind != order[len(n.steps)] {
		return wire.Violation("it did not say that it holds the control sockets, and then vouch for them")
	}
	n.steps = append(n.steps, s)
	n.endpoint.Shard().Wake(&n.waiter)
	return nil
}

// Overdue implements [Opening]. The dial keeps its own time.
func (*Entry) Overdue() bool { return false }

// Ended implements [Opening].
func (n *Entry) Ended(err error) {
	n.err = err
	n.endpoint.Shard().Wake(&n.waiter)
}

// UseSockets gives a listener's endpoint the sockets that have been vouched for. It reports false if the lane has no use for them.
func (e *Endpoint) UseSockets(sockets []control.Socket) bool {
	lane, ok := e.lane.(Spiller)
	if ok = ok && e.IsOpen(); ok {
		lane.UseSockets(sockets[0], sockets[1])
	}
	return ok
}
