package ep

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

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
		Name: "verbs", seats: 256, maxMessage: 128 << 10, rdmaCM: true,
		spec: ofi.Spec{Provider: "verbs", Depth: 16, Resolves: true, ReadProbes: true},
		hint: "it needs an RDMA device whose link is up and has an IP address (see \"rdma link\"), " +
			"access to /dev/infiniband, the package ibverbs-providers or libibverbs, and room under \"ulimit -l\"",
	},
	{
		Name: "tcp", TCPPort: true, seats: 1024, maxMessage: 256 << 10,
		spec: ofi.Spec{Provider: "tcp", Depth: 16, KernelSockets: true, Selective: true},
		hint: "it needs a network interface that is up, and a libfabric built with it",
	},
	{
		Name: "sockets", TCPPort: true, seats: 256, maxMessage: 128 << 10,
		spec: ofi.Spec{Provider: "sockets", Depth: 16},
		hint: "it needs a network interface that is up, and a libfabric built with it",
	},
}

// seatsPerShard allows for libfabric 1.17, whose tcp provider visits every
// endpoint of a queue on each poll.
func (p *Provider) seatsPerShard(v ofi.Version) int {
	if p.spec.KernelSockets && v.Before(ofi.Version{Major: 1, Minor: 18}) {
		return 48
	}
	return p.seats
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
		return path.Device(), nil
	}, func(string) {})
}
