package main

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/fabricnet/internal/host"
)

var infoCommand = cmdline.Command{
	Name:     "info",
	Summary:  "show providers and devices, and why any is unusable",
	Synopses: []string{"[flags] [HOST[:PORT]]"},
	Help: `Show the libfabric version, the providers, the RDMA devices and the memory
limits. With an address, also show which provider a dial would take, judging by
this host's routes: nothing connects, unless --dial is given. The exit status is 1
if no listed provider is usable, or none reaches the address.`,
	Run: runInfo,
}

// A survey is what info finds.
type survey struct {
	system
	Listed    []string         `json:"listed"`
	Providers []providerStatus `json:"providers"`
	Route     *route           `json:"route,omitzero"`
}

// A system is what matters about a host, whatever the provider.
type system struct {
	Version        string `json:"version"`
	Kernel         string `json:"kernel"`
	Libfabric      string `json:"libfabric,omitzero"`
	LibfabricError string `json:"libfabric_error,omitzero"`
	Ports          []port `json:"rdma_ports,omitzero"`
	LockedMemory   int64  `json:"locked_memory"` // -1 if unlimited
	MemoryLimit    int64  `json:"memory_limit"`
	PinnedLimit    int64  `json:"pinned_limit"`

	Obstacles map[string]string `json:"rdma_obstacles,omitempty"` // by device, for those that verbs cannot use
}

// A port is a [fabricnet.RDMAPort].
type port struct {
	Device    string   `json:"device"`
	Port      string   `json:"port"`
	State     string   `json:"state"`
	LinkLayer string   `json:"link_layer"`
	Protocols []string `json:"protocols,omitzero"`
	Rate      string   `json:"rate,omitzero"`
	Interface string   `json:"interface,omitzero"`
	MTU       int      `json:"mtu,omitzero"`
	Remedy    string   `json:"-"`
	Obstacle  string   `json:"-"`
}

type providerStatus struct {
	Name    string   `json:"name"`
	Usable  bool     `json:"usable"`
	Reason  string   `json:"reason,omitzero"`
	Devices []device `json:"devices,omitzero"`
}

type device struct {
	Name  string       `json:"name"`
	Addrs []netip.Addr `json:"addresses,omitzero"`
}

func runInfo(ctx context.Context, flags *cmdline.Flags, args []string) error {
	providers := flags.Providers()
	asJSON := flags.Bool("json", false, "print JSON")
	dial := flags.Bool("dial", false, "connect to HOST:PORT and close again, to see which provider a dial really takes")
	addresses, err := flags.ParseArgs(args, 1)
	if err != nil {
		return err
	}
	find := findRoute
	if *dial {
		if find = dialRoute; len(addresses) == 0 {
			return cmdline.Usagef("--dial needs HOST:PORT")
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	s := survey{system: readSystem(), Listed: providers.Effective().Providers}
	for _, p := range fabricnet.Providers(ctx) {
		s.Providers = append(s.Providers, statusOf(narrow(ctx, p)))
	}
	if len(addresses) > 0 {
		if s.Route, err = find(ctx, providers.Config(), addresses[0]); err != nil {
			return err
		}
	}

	if *asJSON {
		err = cmdline.OutputJSON(s)
	} else {
		err = cmdline.Output(s.text())
	}
	usable := func(p providerStatus) bool { return p.Usable && slices.Contains(s.Listed, p.Name) }
	switch {
	case err != nil:
		return err
	case !slices.ContainsFunc(s.Providers, usable):
		return fmt.Errorf("no listed provider is usable: name one that is in --providers or %s", cmdline.ProvidersEnv)
	case s.Route != nil && s.Route.Provider == "":
		return fmt.Errorf("no listed provider has a route to %s", s.Route.Address)
	}
	return nil
}

func readSystem() system {
	m := fabricnet.ReadMetrics()
	s := system{
		Version:      version(),
		Kernel:       host.Kernel(),
		LockedMemory: host.LockedMemory(),
		MemoryLimit:  m.MemoryLimit,
		PinnedLimit:  m.PinnedLimit,
		Obstacles:    make(map[string]string),
	}
	for _, p := range fabricnet.RDMAPorts() {
		s.Ports = append(s.Ports, port(p))
		if p.Obstacle != "" {
			s.Obstacles[p.Device] = p.Obstacle
		}
	}
	var err error
	if s.Libfabric, err = fabricnet.LibfabricVersion(); err != nil {
		s.LibfabricError = err.Error()
	}
	return s
}

// narrow leaves a provider only the chosen device, if one is chosen. Where that is
// unusable, the others stay listed to choose from.
func narrow(ctx context.Context, p fabricnet.ProviderInfo) fabricnet.ProviderInfo {
	if p.Err != nil {
		return p
	}
	chosen := new(fabricnet.Config).Inspect(ctx, p.Name)
	if chosen.Err != nil {
		chosen.Devices = p.Devices
	}
	return chosen
}

func statusOf(p fabricnet.ProviderInfo) providerStatus {
	status := providerStatus{Name: p.Name, Usable: p.Err == nil}
	if p.Err != nil {
		status.Reason = p.Err.Error()
	}
	for _, d := range p.Devices {
		status.Devices = append(status.Devices, device(d))
	}
	return status
}
