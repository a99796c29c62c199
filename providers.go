package fabricnet

import (
	"context"
	"net/netip"

	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/rdmaport"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// ProviderInfo tells whether this host has a provider.
type ProviderInfo struct {
	Name    string
	Err     error // why it cannot be used, or nil
	Devices []Device
}

// A Device is an adapter or a network interface on which a provider can run.
type Device struct {
	Name  string // An adapter's is what Config.Device takes.
	Addrs []netip.Addr
}

// Providers lists every provider that fabricnet knows, listed or not, with its
// devices on this host. It loads libfabric, which takes up to 400 ms, so a program
// whose dials on a fabric have short timeouts should call it as it starts. Once ctx has ended,
// its error stands for the providers that were yet to be examined.
//
// While libfabric loads, the program must not call [os.Setenv]. For that time, fabricnet sets IPATH_NO_BACKTRACE,
// HFI_NO_BACKTRACE, FI_UNIVERSE_SIZE=16 and, on a host without Slingshot, FI_MR_CACHE_MONITOR=disabled, each
// unless it is set already. Other users of libfabric in the process see the effect.
func Providers(ctx context.Context) []ProviderInfo {
	var list []ProviderInfo
	for _, name := range append(provider.Names(), transport.Kernel) {
		list = append(list, inspect(ctx, name, ""))
	}
	return list
}

// Inspect is [Providers] for one provider, with only the device that c or the environment
// names, if either does.
func (c *Config) Inspect(ctx context.Context, name string) ProviderInfo {
	return inspect(ctx, name, provider.SelectDevice(c.Device))
}

func inspect(ctx context.Context, name, device string) ProviderInfo {
	info := ProviderInfo{Name: name}
	if name == transport.Kernel {
		return info
	}
	p, ok := host.FromContext(ctx).Providers.Lookup(name, device)
	if !ok {
		info.Err = provider.Unavailablef("there is no provider %q: fabricnet.Providers lists the names", name)
		return info
	}
	var devices []provider.Device
	devices, info.Err = p.Devices(ctx)
	for _, d := range devices {
		info.Devices = append(info.Devices, Device(d))
	}
	return info
}

// LibfabricVersion loads libfabric, and returns its release, such as "1.17".
func LibfabricVersion() (string, error) {
	lib, err := host.Default().Providers.Load()
	if err != nil {
		return "", err
	}
	return lib.Version().String(), nil
}

// An RDMAPort is one port of an RDMA device, as Linux describes it. What it does not tell is left zero.
type RDMAPort struct {
	Device, Port string
	State        string   // such as ACTIVE or DOWN
	LinkLayer    string   // InfiniBand or Ethernet
	Protocols    []string // on Ethernet: iWARP, or the versions of RoCE
	Rate         string
	Interface    string
	MTU          int // of the interface, or 0 if that is in another network namespace

	Remedy   string // what to do about a port that is not active
	Obstacle string // what keeps the provider verbs from using the port's device, with its remedy
}

// RDMAPorts lists this host's RDMA ports, usable or not. It needs no libfabric.
func RDMAPorts() []RDMAPort {
	var list []RDMAPort
	here := rdmaport.ThisHost()
	for _, p := range rdmaport.List(here.Sys) {
		port := RDMAPort{
			Device: p.Device, Port: p.Port, State: p.State, LinkLayer: p.LinkLayer, Protocols: p.Protocols,
			Rate: p.Rate, Interface: p.Interface, MTU: p.MTU, Obstacle: here.Obstacle(p.Device),
		}
		if !p.Active() {
			port.Remedy = p.Remedy()
		}
		list = append(list, port)
	}
	return list
}
