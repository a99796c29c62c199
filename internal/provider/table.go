package provider

import "github.com/fabricnet/fabricnet/internal/ofi"

// table lists the providers. Nothing else tells them apart by name.
var table = []Kind{
	{
		Name: "verbs",
		Spec: ofi.Spec{
			Provider: "verbs", Depth: 16, ThreadSafe: true, ConnectionManager: true,
			RescanFrom: ofi.Version{Major: 2, Minor: 2},
		},
		Behaviour: Behaviour{
			HasDevices: true, OnVerbs: true, NoLoopback: true, ResolveBlocks: true, DialerSendsFirst: true,
			AddressMeansDevice: true, PinsQueues: true, HidesPostErrors: true, QueryLocksFrom: ofi.Version{Major: 2, Minor: 2},
			MaxMessage: anySize, MaxInFlight: 2 << 20, ShardSize: 511,
		},
		Endpoints: connectedEndpoints,
	},
	{
		Name: "tcp",
		Spec: ofi.Spec{Provider: "tcp", Depth: 32, KernelSockets: true},
		Behaviour: Behaviour{
			TCPPort: true, PollAfterSend: true, EventsMoveData: true,
			SlowPollBefore: ofi.Version{Major: 1, Minor: 18},
			// A socket has buffers of its own, and does best with ours in cache.
			MaxMessage: anySize, MaxInFlight: 256 << 10, ShardSize: 512,
		},
		Endpoints: connectedEndpoints,
		Needs:     needs("a network interface that is up"),
	},
	{
		Name:      "sockets",
		Spec:      ofi.Spec{Provider: "sockets", Depth: 16, NoShutdown: true},
		Behaviour: Behaviour{TCPPort: true, MaxMessage: 128 << 10, MaxInFlight: maxInFlight, ShardSize: 256},
		Endpoints: connectedEndpoints,
		Needs:     needs("a network interface that is up"),
	},
	{
		Name:      "shm",
		Spec:      ofi.Spec{Depth: 1}, // It does not use libfabric, and all its news are one operation.
		Behaviour: Behaviour{SharedMemory: true, WakesByEvent: true, MaxInFlight: 64 << 10},
		// Each takes three descriptors, and up to 16 of the 65,530 mappings that Linux allows a process.
		Endpoints: EndpointLimits{PerSession: 4, Idle: 256, PerHost: 4096, PerListener: 4096},
	},
	networkRDM("tcp;ofi_rxm", "a network interface that is up",
		Behaviour{IPEndpoints: true, PollAfterSend: true, LeaksWhileConnecting: true}),
	networkRDM("verbs;ofi_rxm", "an RDMA device",
		Behaviour{IPEndpoints: true, PollAfterSend: true, HasDevices: true, OnVerbs: true, NoLoopback: true, ClosesOnlyQuiet: true}),
	// It is for tests. Like efa it has packets, manual progress and no wait descriptor, but it needs no adapter.
	networkRDM("udp;ofi_rxd", "a network interface that is up", Behaviour{IPEndpoints: true, Since: ofi.Version{Major: 2, Minor: 6}}),
	// efa's queues count packets of 8 KiB. A peer that overran them would also make releases
	// 1.17 and 1.22 loop in fi_close. Only later ones have a wait descriptor, which has never been run.
	onAdapters("efa", "an Elastic Fabric Adapter and its driver", ofi.Spec{StrayErrors: true, RemoteOnly: true, NoWait: true, QueueSize: 256}),
	// Its man page admits to a race in which a wake-up is lost.
	onAdapters("cxi", "a Slingshot adapter and its driver", ofi.Spec{NoWait: true}),
}

const (
	maxInFlight = 512 << 10
	// anySize is more than the wire protocol's largest message.
	anySize = 1 << 20
)

// A MSG endpoint takes tens of kilobytes, and one of ofi_rxm's tens of megabytes.
var (
	connectedEndpoints  = EndpointLimits{PerSession: 16, Idle: 256, PerHost: 1 << 15, PerListener: 1 << 16}
	networkRDMEndpoints = EndpointLimits{PerSession: 2, Idle: 4, PerHost: 32, PerListener: 256}
)

// deepen suits a provider whose queues are pinned to a process that may pin without limit. The
// queues of 64 messages would leave the usual 8 MiB room for few peers, and so would further endpoints.
func (k *Kind) deepen() {
	k.Spec.Depth, k.ShardSize = 64, 255 // Some adapters have no completion queue of 32,768 entries.
	k.Endpoints.SpreadsFirst = true
}

func needs(what string) string { return "it needs " + what }

// networkRDM describes an RDM provider whose control socket takes the TCP port.
func networkRDM(name, requirement string, b Behaviour) Kind {
	// ofi_rxm sends larger messages in pieces, and release 2.6 crashes if the
	// peer dies between two. Still larger ones give the peer a key to our memory.
	b.TCPPort, b.MaxMessage, b.MaxInFlight = true, 16<<10, maxInFlight
	return Kind{
		Name: name, Behaviour: b, Endpoints: networkRDMEndpoints, Needs: needs(requirement),
		Spec: ofi.Spec{Provider: name, RDM: true, Depth: 32, Directed: true},
	}
}

// onAdapters describes a network RDM provider that has addresses of its own kind.
// s holds what is particular to it.
func onAdapters(name, requirement string, s ofi.Spec) Kind {
	p := networkRDM(name, requirement, Behaviour{HasDevices: true})
	s.Provider, s.RDM, s.Depth, s.Directed, s.AdapterByInterface = name, true, p.Spec.Depth, true, true
	p.Spec = s
	return p
}
