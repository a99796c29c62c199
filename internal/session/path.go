package session

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A path is an adapter of this host's and one of the listener's, by their addresses.
type path struct{ local, remote netip.Addr }

// overlap counts the adapters that two paths have in common.
func (p path) overlap(other path) (n int) {
	if p.local == other.local {
		n++
	}
	if p.remote == other.remote {
		n++
	}
	return n
}

// A destination is a listener that has given a pass, and the ways to reach it again.
type destination struct {
	provider *provider.Provider
	dialed   ep.Addrs
	pinned   bool // The program has named the local address.
	pass     wire.Pass
}

func (d destination) dialedPath() path { return path{d.dialed.Local, d.dialed.Remote.Addr()} }

// paths lists those whose adapters may reach each other, the one that was dialed first. No shard's lock may be held.
func (d destination) paths() []path {
	paths := []path{d.dialedPath()}
	if paths[0].local == paths[0].remote { // No link lies between them.
		return paths
	}
	locals := d.provider.Adapters()
	if len(locals) == 0 && len(d.pass.Spares) == 0 {
		return paths
	}
	for _, remote := range append([]netip.Addr{paths[0].remote}, d.pass.Spares...) {
		routed, _ := d.provider.Set.Source(netip.Addr{}, netip.AddrPortFrom(remote, d.dialed.Remote.Port())) // Then it is no adapter's.
		add := func(local netip.Addr) {
			if p := (path{local, remote}); local != remote && (!d.pinned || local == d.dialed.Local) && !slices.Contains(paths, p) {
				paths = append(paths, p)
			}
		}
		if routed == d.dialed.Local {
			add(routed)
		}
		for _, local := range locals {
			if local.Contains(remote) || local.Addr() == routed {
				add(local.Addr())
			}
		}
	}
	return paths
}

// optionsOn returns those for a further endpoint on a path.
func (d destination) optionsOn(p path, o ep.DialOptions) ep.DialOptions {
	o.Local, o.Remote = netip.AddrPortFrom(p.local, 0), netip.AddrPortFrom(p.remote, d.dialed.Remote.Port())
	o.Ticket, o.As = d.pass.Ticket, d.dialed
	return o
}

// awayFrom puts first the paths that have the least in common with one that has failed, and so that one last.
func awayFrom(failed path, paths []path) []path {
	return slices.SortedStableFunc(slices.Values(paths), func(a, b path) int { return cmp.Compare(a.overlap(failed), b.overlap(failed)) })
}
