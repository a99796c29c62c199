package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/fabricnet/internal/host"
)

func (s *survey) text() string {
	var b strings.Builder
	b.WriteString(s.system.text())

	fmt.Fprintf(&b, "\nProviders (* listed: %s)\n", strings.Join(s.Listed, ","))
	for _, p := range s.Providers {
		mark, status := " ", "usable"
		if slices.Contains(s.Listed, p.Name) {
			mark = "*"
		}
		if !p.Usable {
			status = "unusable: " + p.Reason
		}
		fmt.Fprintf(&b, "%s %-14s %s\n", mark, p.Name, status)
		for _, d := range p.Devices {
			line := d.Name
			for _, addr := range d.Addrs {
				line += " " + addr.String()
			}
			fmt.Fprintf(&b, "%19s%s\n", "", line)
		}
		hasAddress := func(d device) bool { return len(d.Addrs) > 0 }
		if p.Usable && cmdline.OnVerbs(p.Name) && !slices.ContainsFunc(p.Devices, hasAddress) {
			fmt.Fprintf(&b, "%17s%v\n", "", cmdline.ErrLinkLocal)
		}
	}

	if r := s.Route; r != nil {
		verb, caveat := "took", ""
		if !r.Dialed {
			verb, caveat = "would first try", "Only this host's routes were read. --dial shows what the server takes.\n"
		}
		fmt.Fprintf(&b, "\nA dial to %s %s %s\n", r.Address, verb, onDevice(cmp.Or(r.Provider, "no provider"), r.Device))
		for _, p := range r.Skipped {
			fmt.Fprintf(&b, "  not %s: %s\n", p.Name, p.Reason)
		}
		b.WriteString(caveat)
	}
	return b.String()
}

func (s system) text() string {
	var b strings.Builder
	field := func(name, value string) { fmt.Fprintf(&b, "%-16s %s\n", name, value) }
	field("version", s.Version)
	field("kernel", s.Kernel)
	field("libfabric", cmp.Or(s.LibfabricError, s.Libfabric))
	field("locked memory", s.describeLockedMemory())
	field("memory limit", fmt.Sprintf("%s registered (FABRICNET_MEMORY), %s of it pinned",
		formatLimit(s.MemoryLimit), formatLimit(min(s.MemoryLimit, s.PinnedLimit))))
	for _, p := range s.Ports {
		field("RDMA device", describePort(p))
		if p.Obstacle != "" && p.Remedy == "" { // Otherwise its line says why.
			field("", p.Obstacle)
		}
	}
	if len(s.Ports) == 0 {
		field("RDMA device", "none")
	}
	return b.String()
}

func (s system) describeLockedMemory() string {
	text := formatLimit(s.LockedMemory) + " (ulimit -l)"
	if s.LockedMemory != host.Unlimited && s.PinnedLimit > s.LockedMemory {
		text += ", which the capability IPC_LOCK lifts"
	}
	return text
}

func describePort(p port) string {
	facts := slices.Concat([]string{p.State, p.LinkLayer}, p.Protocols, []string{p.Rate})
	if p.MTU > 0 {
		facts = append(facts, fmt.Sprintf("%s with MTU %d", p.Interface, p.MTU))
	}
	facts = append(facts, p.Remedy)
	facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" })
	return fmt.Sprintf("%s port %s: %s", p.Device, p.Port, strings.Join(facts, ", "))
}

func onDevice(provider, device string) string {
	if device == "" {
		return provider
	}
	return provider + " (" + device + ")"
}

func formatLimit(bytes int64) string {
	if bytes == host.Unlimited || bytes == math.MaxInt64 {
		return "unlimited"
	}
	size, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.4g %s", size, units[0])
}
