package main

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/rdmaport"
)

var infoCommand = command{
	name:     "info",
	summary:  "show providers and devices, and why any is unusable",
	synopses: []string{"[flags] [HOST[:PORT]]"},
	help: `Show the libfabric version, the providers, the RDMA devices and the memory
limits. With an address, also show which provider a dial would take, judging by
this host's routes: nothing connects. The exit status is 1 if no listed provider
is usable, or none has a route to the address.`,
	run: runInfo,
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
	Version        string          `json:"version"`
	Kernel         string          `json:"kernel"`
	Libfabric      string          `json:"libfabric,omitzero"`
	LibfabricError string          `json:"libfabric_error,omitzero"`
	Ports          []rdmaport.Port `json:"rdma_ports,omitzero"`
	LockedMemory   int64           `json:"locked_memory"` // -1 if unlimited
	MemoryLimit    int64           `json:"memory_limit"`
	PinnedLimit    int64           `json:"pinned_limit"`

	Obstacles map[string]string `json:"rdma_obstacles,omitempty"` // by device, for those that verbs cannot use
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

func runInfo(ctx context.Context, flags *flagSet, args []string) error {
	providers := flags.providers()
	asJSON := flags.Bool("json", false, "print JSON")
	addresses, err := flags.parse(args, 1)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	s := survey{system: readSystem(), Listed: providers.effective()}
	for _, p := range fabricnet.Providers(ctx) {
		s.Providers = append(s.Providers, statusOf(narrow(ctx, p)))
	}
	if len(addresses) > 0 {
		remotes, err := lookup(ctx, addresses[0])
		if err != nil {
			return err
		}
		s.Route = findRoute(ctx, s.Listed, remotes)
	}

	if *asJSON {
		err = outputJSON(s)
	} else {
		err = output(s.text())
	}
	usable := func(p providerStatus) bool { return p.Usable && slices.Contains(s.Listed, p.Name) }
	switch {
	case err != nil:
		return err
	case !slices.ContainsFunc(s.Providers, usable):
		return fmt.Errorf("no listed provider is usable: name one that is in --providers or %s", provider.ListEnv)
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
		Ports:        rdmaport.List(os.DirFS("/sys")),
		LockedMemory: host.LockedMemory(),
		MemoryLimit:  m.MemoryLimit,
		PinnedLimit:  m.PinnedLimit,
		Obstacles:    make(map[string]string),
	}
	for _, p := range s.Ports {
		if obstacle := rdmaport.ThisHost().Obstacle(p.Device); obstacle != "" {
			s.Obstacles[p.Device] = obstacle
		}
	}
	var err error
	if s.Libfabric, err = provider.LibraryVersion(); err != nil {
		s.LibfabricError = err.Error()
	}
	return s
}

// narrow leaves a provider only the chosen device, if one is chosen. Where that is
// unusable, the others stay listed to choose from.
func narrow(ctx context.Context, p fabricnet.ProviderInfo) fabricnet.ProviderInfo {
	chosen, ok := lookupOnDevice(p.Name)
	if !ok || p.Err != nil || chosen.Spec.Adapter == "" {
		return p
	}
	if _, p.Err = chosen.Devices(ctx); p.Err == nil {
		p.Devices = slices.DeleteFunc(p.Devices, func(d fabricnet.Device) bool { return !chosen.Uses(d.Name) })
	}
	return p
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
