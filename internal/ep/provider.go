package ep

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A Provider is a libfabric provider and what has to be known about it.
type Provider struct {
	Name string
	// TCPPort is set if a listener takes the kernel's TCP port.
	TCPPort bool

	spec ofi.Spec
	// seats is the most endpoints in one shard.
	seats int
	// maxMessage is the largest receive to post.
	maxMessage int
	// rdmaCM is set if connections go through the RDMA connection manager,
	// which has no loopback, and on iWARP needs the dialer to send first.
	rdmaCM bool
	// byAddress is set if an RDM endpoint has an IP address, which is then that
	// of its side connection.
	byAddress bool
	// local is set if it reaches this host only, through shared memory.
	local bool
	// hint says what the provider needs, if it is absent.
	hint string

	presence struct {
		once sync.Once
		done chan struct{} // closed once the others are set
		lib  ofi.Library
		err  error
	}
}

// providers is the table of quirks. Nothing else tells providers apart by name.
var providers = []*Provider{
	{
		Name: "verbs", seats: 511, maxMessage: 128 << 10, rdmaCM: true,
		spec: ofi.Spec{Provider: "verbs", Depth: 16, ThreadSafe: true, ConnectionManager: true, RDMAProbes: true},
		hint: "it needs an RDMA device whose link is up and has an IP address (see \"rdma link\"), " +
			"access to /dev/infiniband, the package ibverbs-providers or libibverbs, and room under \"ulimit -l\"",
	},
	{
		Name: "tcp", TCPPort: true, seats: 1024, maxMessage: 256 << 10,
		spec: ofi.Spec{Provider: "tcp", Depth: 16, KernelSockets: true},
		hint: "it needs a network interface that is up, and a libfabric built with it",
	},
	{
		Name: "sockets", TCPPort: true, seats: 256, maxMessage: 128 << 10,
		spec: ofi.Spec{Provider: "sockets", Depth: 16, NoShutdown: true},
		hint: "it needs a network interface that is up, and a libfabric built with it",
	},
	{
		// Larger messages need the right to ptrace the peer, and outlive it badly.
		Name: "shm", maxMessage: 4 << 10, local: true,
		spec: ofi.Spec{Provider: "shm", RDM: true, Depth: 256, NoWait: true},
		hint: "it needs 16 MiB free in /dev/shm for each CPU, and a libfabric built with it",
	},
	remoteRDM("tcp;ofi_rxm", quirks{byAddress: true}, "a network interface that is up"),
	remoteRDM("verbs;ofi_rxm", quirks{byAddress: true, rdmaCM: true}, "what the provider verbs needs"),
	remoteRDM("efa", quirks{}, "an Elastic Fabric Adapter and its driver"),
	// Its man page admits to a race in which a wake-up is lost.
	remoteRDM("cxi", quirks{noWait: true}, "a Slingshot adapter and its driver"),
	remoteRDM("psm3", quirks{}, "an adapter that Intel's PSM3 supports"),
}

// remoteRDM describes an RDM provider whose side connection takes the TCP port.
func remoteRDM(name string, q quirks, needs string) *Provider {
	return &Provider{
		// ofi_rxm sends larger messages in pieces, and release 2.6 crashes if the
		// peer dies between two. Still larger ones give the peer a key to our memory.
		Name: name, TCPPort: true, maxMessage: 16 << 10, byAddress: q.byAddress, rdmaCM: q.rdmaCM,
		spec: ofi.Spec{Provider: name, RDM: true, Depth: 32, Directed: true, NoWait: q.noWait},
		hint: "it needs " + needs + ", and a libfabric built with it",
	}
}

type quirks struct{ byAddress, rdmaCM, noWait bool }

// seatsInShard returns the capacity of a device's n'th shard.
func (p *Provider) seatsInShard(n int) int {
	switch {
	case p.spec.KernelSockets && p.lib().Version().Before(ofi.Version{Major: 1, Minor: 18}):
		return 48 // There, each poll visits every endpoint of the queue.
	case p.rdmaCM && n < spread():
		// Hardware pins a completion queue, and rounds it up to the next
		// power of two: a few connections must not pay for a large one.
		return 63
	}
	return p.seats
}

// deviceOf names the RDMA device on a path, if the provider has such a thing.
func (p *Provider) deviceOf(path ofi.Path) string {
	if p.rdmaCM || p.spec.RDM && !p.byAddress && !p.local {
		return path.Device()
	}
	return ""
}

// Names lists the providers that this package knows.
func Names() []string {
	var names []string
	for _, p := range providers {
		names = append(names, p.Name)
	}
	return names
}

// Lookup finds a provider by its name.
func Lookup(name string) (*Provider, bool) {
	i := slices.IndexFunc(providers, func(p *Provider) bool { return p.Name == name })
	if i < 0 {
		return nil, false
	}
	return providers[i], true
}

// LibraryVersion loads libfabric and returns its release.
func LibraryVersion() (string, error) {
	lib, err := ofi.Load()
	if err != nil {
		return "", err
	}
	return lib.Version().String(), nil
}

// Check loads libfabric and returns an *UnavailableError if this host lacks
// the provider. It must succeed before Dial, Listen or Reach is called.
// libfabric looks for devices once in a process, and so does Check.
func (p *Provider) Check(ctx context.Context) error {
	p.presence.once.Do(func() {
		p.presence.done = make(chan struct{})
		go func() { // Loading cannot be cancelled, but waiting for it can.
			defer close(p.presence.done)
			lib, err := ofi.Load()
			if err == nil && len(lib.Devices(p.spec)) == 0 {
				err = p.absent(lib)
			}
			if p.presence.lib = lib; err != nil {
				p.presence.err = &UnavailableError{err}
			}
		}()
	})
	select {
	case <-p.presence.done:
		return p.presence.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Provider) lib() ofi.Library { return p.presence.lib }

// absent says why the provider is missing, and which ones are not.
func (p *Provider) absent(lib ofi.Library) error {
	present := []string{}
	for _, other := range providers {
		if len(lib.Devices(other.spec)) > 0 {
			present = append(present, other.Name)
		}
	}
	why := p.hint
	if filter := os.Getenv("FI_PROVIDER"); hides(filter, p.spec.Provider) {
		why = fmt.Sprintf("FI_PROVIDER=%s hides it, so unset that", filter)
	}
	return fmt.Errorf("not available in libfabric %v on this host: %s (present: %s)",
		lib.Version(), why, strings.Join(append(present, "kernel"), ", "))
}

// hides reports whether libfabric's filter, a list of names or "^" and a
// list of names to leave out, rules out the provider.
func hides(filter, provider string) bool {
	if filter == "" {
		return false
	}
	list, negated := strings.CutPrefix(strings.ToLower(filter), "^")
	core, _, _ := strings.Cut(provider, ";")
	return slices.Contains(strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' }), core) == negated
}

// A Device is one of a provider's domains.
type Device = ofi.Device

// Devices lists where the provider can run on this host.
func (p *Provider) Devices() []Device {
	if p.Check(context.Background()) != nil {
		return nil
	}
	return p.lib().Devices(p.spec)
}

// checkHost rules out the addresses that the provider can never serve. The
// errno is what TCP says of an address that is another host's.
func (p *Provider) checkHost(ip netip.Addr, errno syscall.Errno) error {
	switch {
	case p.rdmaCM && ip.IsLoopback():
		// A verbs listener would take the device's address instead, and so
		// expose a service that was meant to be local.
		return unavailablef("RDMA does not carry loopback addresses: use the address of an RDMA device")
	case p.local && !isLocal(ip):
		return unavailablef("%v is not an address of this host, and shared memory reaches no other: %w", ip, errno)
	}
	return nil
}

func isLocal(ip netip.Addr) bool {
	return ip.IsLoopback() || ip.IsUnspecified() || slices.Contains(hostAddrs(), ip.WithZone(""))
}

func hostAddrs() []netip.Addr {
	var ips []netip.Addr
	addrs, _ := net.InterfaceAddrs() // Then only loopback is known to be local.
	for _, a := range addrs {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			ips = append(ips, prefix.Addr())
		}
	}
	return ips
}

// Reach reports the device that a dial to remote would take, without connecting.
func (p *Provider) Reach(ctx context.Context, remote netip.AddrPort) (device string, err error) {
	if err := p.Check(ctx); err != nil {
		return "", err
	}
	return blocking(ctx, p, remote.Addr(), func() (string, error) {
		path, err := p.resolve(netip.AddrPort{}, remote)
		if err != nil {
			return "", err
		}
		defer path.Free()
		return p.deviceOf(path), nil
	}, func(string) {})
}
