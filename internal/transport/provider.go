package transport

import (
	"context"
	"log/slog"
	"net/netip"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/session"
)

// Kernel is the name of the provider that is Go's own TCP.
const Kernel = "kernel"

// A Provider is one way to carry connections. Where it is absent or cannot
// serve an address, its error matches [provider.ErrUnavailable].
type Provider interface {
	Traits() Traits
	// RuleOut returns why the provider cannot serve ip, if that is plain without loading
	// or waiting. The errno is what TCP says of an address that is another host's.
	RuleOut(ip netip.Addr, errno syscall.Errno) error
	// Check loads the provider, and returns why this host lacks it. It comes before the methods below.
	Check(context.Context) error
	// Absence returns Check's error if that has just found the provider absent. It never waits.
	Absence() error
	// Reach returns the device that a dial would take, judging by the host's routes.
	Reach(ctx context.Context, remote netip.AddrPort) (device string, err error)
	Dial(context.Context, DialOptions) (Conn, error)
	Listen(context.Context, ListenOptions) (Listener, error)
}

// Traits are what dialing and listening have to know about a provider.
type Traits struct {
	Name string
	// TCPPort is set if a listener takes the kernel's TCP port.
	TCPPort bool
	// OnAdapters is set if the provider runs on RDMA ports, which may come up at any time.
	OnAdapters bool
	// CrossesLinks is set if silence may be a network's, and not only a listener's.
	CrossesLinks bool
}

// IsKernel reports whether p is Go's own TCP.
func IsKernel(p Provider) bool { return p.Traits().Name == Kernel }

// Options are the fields of fabricnet.Config that apply to each connection, and its network.
type Options struct {
	Network                 string
	KeepAlive, Spin         time.Duration
	ReadBuffer, WriteBuffer int
	Exclusive               bool
	Logger                  *slog.Logger
	Control                 Control // It may be nil.
}

// DialOptions say where to connect.
type DialOptions struct {
	Options
	// Local may be unset, and so may its port.
	Local, Remote netip.AddrPort
	session.Terms // They concern only fabrics.
	// Wins is set for a dial on kernel that races another. It is called once the server has
	// answered, and that accepts the connection only if it reports true.
	Wins func() bool
}

// ErrSilent ends a dial whose patience has run out.
var ErrSilent = session.ErrSilent

// A Control is [net.Dialer.ControlContext].
type Control = func(ctx context.Context, network, address string, c syscall.RawConn) error

// ListenOptions say where to listen, and for whom.
type ListenOptions struct {
	Options
	Addr    netip.AddrPort
	Backlog int
	Limits  Limits
	// Adopted is set if the TCP socket was there first.
	Adopted bool
	// Drains reports whether dials that have been answered may finish after Close, so that a restart fails no request.
	Drains func() bool
	Queue  Queue
	Door   *control.Door
	// Health is told when the provider cannot listen and, with nil, when it can again.
	Health func(error)
}

// Limits bound what clients can make a listener hold.
type Limits = session.Limits

// A Listener is one provider's part of a fabricnet.Listener.
type Listener interface {
	Addr() netip.AddrPort
	Close() error
}

// A Queue is where connections wait for Accept. Package backlog has the rules.
type Queue interface {
	Reserve() bool
	Release()
	Deliver(Conn) bool

	Feed(next func() (Conn, error))
	Add(Conn)
}
