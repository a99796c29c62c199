// Package ofi is the binding to libfabric: it loads the library, makes thin
// typed calls into it, and works round what providers do to the process.
//
// The types are interfaces so that builds without libfabric need a stub for
// [Load] only, and so that tests can script a provider. Unless a method says
// otherwise, the caller serializes all calls on a [Domain] and its endpoints.
package ofi

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi/fd"
)

// Version is a libfabric release, without its patch level.
type Version struct{ Major, Minor int }

// Oldest is the release whose interface this package asks for.
var Oldest = Version{1, 17}

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// Before reports whether v is older than w.
func (v Version) Before(w Version) bool {
	return v.Major < w.Major || v.Major == w.Major && v.Minor < w.Minor
}

// Library is libfabric, loaded. Any goroutine may call its methods.
type Library interface {
	Version() Version
	// Has reports whether the library was built with a provider, which need not find a device.
	Has(provider string) bool
	// Devices lists where a provider can run on this host.
	Devices(Spec) []Device
	// Rescan has the provider list its adapters again, if this release can.
	Rescan(Spec)
	// Resolve finds the device that connects local to remote; either may be
	// unset. On verbs it blocks for up to two seconds.
	Resolve(s Spec, local, remote netip.AddrPort) (Path, error)
	// Listen opens a passive endpoint. Clients that do not finish the
	// provider's own handshake within patience are dropped.
	Listen(s Spec, addr netip.AddrPort, backlog int, patience time.Duration) (Listener, error)
}

// A Spec says what to ask of a provider, and how to treat it.
type Spec struct {
	Provider string
	RDM      bool // FI_EP_RDM, and not FI_EP_MSG
	Depth    int  // the most sends, and the most receives, that an endpoint has posted
	// QueueSize is the size of the provider's send and receive queues, where
	// those hold more than the posted operations. It is Depth if it is zero.
	QueueSize int

	// KernelSockets is set if each endpoint is one TCP socket. Then one domain
	// serves every address, and the socket's state is ours to set and read.
	// What a call on such a domain leaves to do ends no Sleep: poll after it.
	KernelSockets bool
	// ThreadSafe asks for a domain on which the calls that set up and tear down
	// endpoints and regions need no serializing.
	ThreadSafe bool
	// ConnectionManager is set if the RDMA connection manager makes the
	// connections. It ties a listener to the device that has its address.
	ConnectionManager bool
	// NoShutdown is set if fi_shutdown closes a descriptor that fi_close
	// closes again, by when it may be someone else's.
	NoShutdown bool
	// NoWait is set if the provider's wait descriptor is missing or unsound.
	NoWait bool
	// Directed is set if others than the peer can reach an RDM endpoint, so
	// that its receives have to name their sender.
	Directed bool
	// StrayErrors is set if the provider aborts the process for an error that
	// belongs to no operation, unless the endpoint has an event queue.
	StrayErrors bool
	// RemoteOnly is set if the provider would otherwise reach peers on this host through
	// libfabric's shm, which takes over signals and loses messages when a peer dies.
	RemoteOnly bool
	// RescanFrom, if set, is the first release in which the provider can be asked to
	// look for adapters again. Earlier ones list them once in a process.
	RescanFrom Version
	// AdapterByInterface is set if the provider knows no IP addresses. A local one
	// then only picks the adapter: that of its interface, or else the first.
	AdapterByInterface bool
	// Adapter, if set, is the one that the user has chosen.
	Adapter string
}

// A Device is one of a provider's domains.
type Device struct {
	Name  string
	Addrs []netip.Addr
}

// SameDevice reports whether two names mean one adapter. efa's domains have a
// suffix that its adapters lack.
func SameDevice(a, b string) bool {
	adapter := func(name string) string { return strings.TrimSuffix(strings.ToLower(name), "-rdm") }
	return adapter(a) == adapter(b)
}

// A Path is a device and two addresses: what one endpoint is opened from.
type Path interface {
	// Device names the domain; it is empty where one serves all addresses.
	Device() string
	// Remote is the client's address, in a connection request.
	Remote() netip.AddrPort
	// SetRemote sets the address to connect to, on a path that was resolved without.
	SetRemote(netip.AddrPort)
	// OpenDomain opens a domain on the path's device, with queues that hold
	// the completions of ops operations, numbered from 0.
	OpenDomain(ops int) (Domain, error)
	Free()
}

// Traits are the facts about a domain that its user has to heed.
type Traits struct {
	Inject int  // the largest message that Endpoint.Inject takes
	Pins   bool // registered memory counts against the locked-memory limit
	Sleeps bool // completions end Domain.Sleep
	// SendsArrive is set if a send completes only once the peer's host has the message.
	SendsArrive bool
	// Rate is the speed of the adapter's port in bytes a microsecond, or 0 if that is not known.
	Rate int
}

// A Domain is a libfabric domain with one completion queue and, for connected
// endpoints, one event queue.
type Domain interface {
	Traits() Traits
	// Register maps and registers size bytes outside the Go heap.
	Register(size int) (Region, error)
	// Open creates an endpoint.
	Open(Path) (Endpoint, error)

	// Poll drives the provider and reads completions. A short result may
	// leave some behind only if a connection has failed, which is an event too.
	Poll(out []Completion) int
	// Explain returns the provider's own reason for a completion that has failed, or "" if
	// that adds nothing to its Code. The completion's endpoint must still be open.
	Explain(Completion) string
	// Event reads one connection event. With Spec.ThreadSafe it needs no serializing. Events
	// then end Sleep even while the domain is disarmed, Arm ignores them, and Ready tells of each once.
	Event() (Event, bool)

	// Arm asks that work end Sleep from now on. It reports false if some is
	// waiting already, which may then not.
	Arm() bool
	// Disarm spares the sleeper from waking for work that another polls for.
	Disarm()
	// Ready reports whether an armed domain has anything left to do, and
	// whether that may be an event. Sleep does not end for what is left.
	Ready() (work, events bool)
	// Sleep calls step at once and at each wake-up, parked in Go's poller in
	// between, until step reports true or the alarm is due. It needs no serializing.
	Sleep(step func() bool)
	// SetAlarm sets the time at which Sleep returns. The zero time means never.
	SetAlarm(time.Time)

	// Seal says that an RDM provider has connected. The sockets that it has
	// opened by itself for that are kept from child processes.
	Seal()
	// Close needs every endpoint and region closed first.
	Close()
}

// A Region is registered memory.
type Region interface {
	Bytes() []byte
	Desc() uintptr
	Deregister()
	// Unmap follows Deregister, and needs no serializing.
	Unmap()
}

// A Post is one operation on registered memory. The provider owns Buf until
// the operation completes or its endpoint is closed.
type Post struct {
	Op   int
	Buf  []byte
	Desc uintptr
}

// A Completion ends the operation numbered Op. That is -1 if the provider
// gave a context that is not ours.
type Completion struct {
	Op   int32
	Len  uint32 // of a received message
	Code Code   // zero for success
	// ProviderCode is the provider's or the adapter's own number for a failure.
	ProviderCode int32
	Recv         bool
}

// WholeQueue is the Op of the last completion of a queue that has failed. Others
// may have been lost, so the domain and its endpoints are good only for closing.
const WholeQueue = -2

// An Endpoint is one end of a connection, or an RDM endpoint with one peer.
// Its posting methods return [ErrAgain] when the provider has no room now.
type Endpoint interface {
	// ID is what events for this endpoint carry.
	ID() uintptr
	// Enable binds the endpoint to its domain's queues.
	Enable() error
	// Connect starts to connect. On an RDM endpoint, data is the peer's Name.
	Connect(data []byte) error
	Accept(data []byte) error
	Name() ([]byte, error)
	Addrs() (local, remote netip.AddrPort)

	// Recv posts receives in order, and returns how many it has taken. Once the endpoint has sent
	// anything, they are posted with the next send, which is the earliest that the peer can hear of them.
	Recv([]Post) (int, error)
	Send(Post) error
	// Inject sends a copy of b, with no completion.
	Inject(b []byte) error

	// Silence has the kernel probe the peer, and returns how long ago it last
	// got an answer. It reports false where there is no socket to ask.
	Silence() (time.Duration, bool)
	// Acknowledged returns the bytes that the peer's kernel has, or else 0.
	Acknowledged() uint64
	// Flushed reports whether the kernel has put all injected and completed sends on the wire.
	// It needs Spec.KernelSockets.
	Flushed() bool

	// Close disconnects. Completions and events may still be queued after it.
	Close()
}

// EventKind tells what happened to a connection.
type EventKind int

// The kinds of event.
const (
	Connected EventKind = iota + 1
	Disconnected
	Failed
	Broken // with the domain's completion queue
)

// An Event is a change in one endpoint's connection.
type Event struct {
	Kind     EventKind
	Endpoint uintptr // zero if the provider did not say which
	Code     Code    // why it Failed or is Broken
	Detail   string  // the provider's own reason, if it has given one
	Data     []byte  // what the peer accepted or rejected with
}

// A Listener is a passive endpoint with an event queue of its own. One
// goroutine makes all calls but Interrupt, and opens the requests' endpoints.
type Listener interface {
	Addr() netip.AddrPort
	// Next waits for a connection request and returns the client's data. The
	// caller accepts or rejects the path, and frees it. Any error but
	// [ErrInterrupted] means that the device or the address is gone.
	Next() (Path, []byte, error)
	Reject(p Path, data []byte)
	// Watch has Next tell w of TCP clients. It reports false if the provider has none, or hides them.
	Watch(w fd.Watcher) bool
	// Interrupt ends the current and all later waits in Next.
	Interrupt()
	// Close drops the clients that are still in handshake.
	Close()
}
