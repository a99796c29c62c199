// Package provider is the table of the fabric providers, and what can be asked
// of one before there is an endpoint. Other code asks for a named behaviour,
// and never which provider it has.
package provider

import (
	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A Provider is a Kind on one host. Its exported fields never change.
type Provider struct {
	Kind
	Set *Set

	presence presence
	adapters adapters
}

// A Kind is a provider, and what has to be known about it.
type Kind struct {
	Name string
	// Spec is what the binding has to know.
	Spec ofi.Spec
	Behaviour
	Endpoints EndpointLimits
	// Needs tells a user who lacks the provider how to get it, unless the host can be asked.
	Needs string
}

// EndpointLimits follow from what one of a provider's endpoints costs.
type EndpointLimits struct {
	// PerSession is the most that a dialer shares among its connections to one listener.
	PerSession int
	// SpreadsFirst is set if it opens all of those before any gets a second connection. Each may take another path, or another port of a bond.
	SpreadsFirst bool
	// Idle is the most that a process keeps for later dials, when it needs a new one.
	Idle int
	// PerHost and PerListener are the most that a listener takes by default.
	PerHost, PerListener int
}

// Behaviour is how a provider differs from others, above the binding.
type Behaviour struct {
	// TCPPort is set if a listener takes the kernel's TCP port.
	TCPPort bool
	// HasDevices is set if a domain is an adapter, whose name users know.
	HasDevices bool
	// OnVerbs is set if those are the kernel's RDMA devices, which IP addresses lead to.
	OnVerbs bool
	// NoLoopback is set if loopback addresses cannot be used.
	NoLoopback bool
	// SharedMemory is set for the provider that has rings of our own, and no libfabric. It reaches only processes of this host.
	SharedMemory bool
	// IPEndpoints is set if an RDM endpoint has an IP address, which is then
	// that of its control socket.
	IPEndpoints bool
	// AddressMeansDevice is set if a host's address that cannot be bound is
	// merely not on one of the provider's devices.
	AddressMeansDevice bool

	// Since, if set, is the first release of libfabric in which the provider is known to work.
	Since ofi.Version

	// ResolveBlocks is set if finding a path or opening an endpoint on it can
	// take a thread for seconds.
	ResolveBlocks bool
	// QueryLocksFrom, if set, is the first release in which a query that waits for a
	// host stalls all other dials and accepts. Connecting finds the host there.
	QueryLocksFrom ofi.Version
	// DialerSendsFirst is set if the listener must not send the first message,
	// as on iWARP.
	DialerSendsFirst bool

	// LeaksWhileConnecting is set if closing an RDM endpoint leaks the sockets
	// that the provider is still connecting.
	LeaksWhileConnecting bool
	// ClosesOnlyQuiet is set if closing an RDM endpoint crashes the process when a
	// message has arrived since the last poll.
	ClosesOnlyQuiet bool

	// PollAfterSend is set if no wake-up announces that a send has completed
	// at once, or that it needs room in a socket.
	PollAfterSend bool
	// EventsMoveData is set if reading events does the provider's other work
	// too: it takes handshakes a step further, and may queue completions.
	EventsMoveData bool
	// HidesPostErrors is set if an operation that the adapter has rejected for good
	// is reported as "try again", just as one that has found the queue full.
	HidesPostErrors bool
	// WakesByEvent is set if every wake-up leaves an event to read.
	WakesByEvent bool

	// MaxMessage is the largest message to send, with its headers.
	MaxMessage int
	// MaxInFlight bounds the bytes that an endpoint has on their way, on a short path.
	// It also bounds what one endpoint sends before others get a turn.
	MaxInFlight int
	// ShardSize is the most connected endpoints in one shard.
	ShardSize int
	// SlowPollBefore is the first release in which a poll does not visit every
	// endpoint of its queue.
	SlowPollBefore ofi.Version
	// PinsQueues is set if queues count against the locked-memory limit.
	PinsQueues bool
}

// Names lists the providers that this package knows.
func Names() []string {
	var names []string
	for _, p := range table {
		names = append(names, p.Name)
	}
	return names
}
