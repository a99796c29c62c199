package provider

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

var errLoopback = Unavailablef("RDMA does not carry loopback addresses: use the address of an RDMA device")

// CheckHost rules out the addresses that the provider can never serve. The
// errno is what TCP says of an address that is another host's.
func (p *Provider) CheckHost(ip netip.Addr, errno syscall.Errno) error {
	switch {
	case p.NoLoopback && ip.IsLoopback():
		// A verbs listener would take the device's address instead, and so
		// expose a service that was meant to be local.
		return errLoopback
	case p.SharedMemory && p.Set.SocketDir() == "" && !p.Set.IsLocal(ip):
		return Unavailablef("%v is not an address of this host, and shared memory reaches no other: %w", ip, errno)
	}
	return nil
}

// SocketPath returns the name under which a listener on shm is found from other network namespaces, or "".
func (s *Set) SocketPath(addr netip.AddrPort) string {
	dir, ip := s.SocketDir(), addr.Addr()
	if dir == "" || !ip.IsGlobalUnicast() { // Each namespace has the other addresses for itself.
		return ""
	}
	return filepath.Join(dir, addr.String())
}

// IsLocal reports whether ip is one of this host's addresses. The routing table
// usually tells, which spares a list of every interface.
func (s *Set) IsLocal(ip netip.Addr) bool {
	if ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	const anyPort = 9
	to := netip.AddrPortFrom(ip, anyPort)
	// No other host is reached from its own address. Without a descriptor to ask with, ip gets
	// the benefit of the doubt, so that the next step reports the shortage and not a wrong cause.
	source, err := s.Source(netip.Addr{}, to)
	if err == nil && source.WithZone("") == ip.WithZone("") || ofi.IsShortage(err) {
		return true
	}
	if _, err := s.Source(ip, to); errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.ENETUNREACH) {
		return false
	}
	// A subnet's second address looks like its broadcast address so far.
	return slices.Contains(s.HostAddrs(), ip.WithZone(""))
}

// HostAddrs lists the addresses of this host's interfaces.
func (s *Set) HostAddrs() []netip.Addr {
	var ips []netip.Addr
	for _, prefix := range s.Prefixes() {
		ips = append(ips, prefix.Addr())
	}
	return ips
}

// Resolve finds the device that reaches remote.
func (p *Provider) Resolve(local, remote netip.AddrPort) (ofi.Path, error) {
	if err := p.CheckHost(remote.Addr(), syscall.ENETUNREACH); err != nil {
		return nil, err
	}
	path, err := p.resolve(local, remote)
	if e, ok := errors.AsType[*ofi.Error](err); ok && e.Code == ofi.NoData {
		return nil, p.noRoute(local, remote)
	}
	return path, err
}

func (p *Provider) resolve(local, remote netip.AddrPort) (ofi.Path, error) {
	queryLocks := p.QueryLocksFrom != ofi.Version{} && !p.Library().Version().Before(p.QueryLocksFrom)
	if !queryLocks && !p.Spec.AdapterByInterface {
		return p.Library().Resolve(p.Spec, local, remote)
	}
	source, err := p.Set.Source(local.Addr(), remote)
	if err != nil {
		return nil, p.noRoute(local, remote)
	}
	path, err := p.Library().Resolve(p.Spec, netip.AddrPortFrom(source, local.Port()), netip.AddrPort{})
	if err == nil && queryLocks {
		path.SetRemote(remote)
	}
	return path, err
}

// ResolveLocal finds the device that has one of this host's addresses.
func (p *Provider) ResolveLocal(ip netip.Addr) (ofi.Path, error) {
	return p.resolveLocal(p.Library(), ip)
}

func (p *Provider) resolveLocal(lib ofi.Library, ip netip.Addr) (ofi.Path, error) {
	path, err := lib.Resolve(p.Spec, netip.AddrPortFrom(ip, 0), netip.AddrPort{})
	if err == nil && !p.Uses(path.Device()) {
		defer path.Free()
		return nil, fmt.Errorf("that is on the device %s, and only %s is to be used", path.Device(), p.Spec.Adapter)
	}
	return path, err
}

// noRoute finds out what libfabric leaves unsaid.
func (p *Provider) noRoute(local, remote netip.AddrPort) error {
	_, err := p.Set.Source(local.Addr(), remote)
	if cause, ok := errors.AsType[*os.SyscallError](err); ok {
		return cause
	}
	return Unavailablef("%v is not behind a device of this provider, or does not answer there: "+
		"dial its address on the fabric (\"fabricnet info\" lists devices): %w", remote.Addr(), syscall.EHOSTUNREACH)
}

// DeviceOf names the adapter on a path, if the provider has such a thing.
func (p *Provider) DeviceOf(path ofi.Path) string {
	if p.HasDevices {
		return path.Device()
	}
	return ""
}

// Reach reports the device that a dial to remote would take, without connecting.
func (p *Provider) Reach(ctx context.Context, remote netip.AddrPort) (device string, err error) {
	if err := p.Check(ctx); err != nil {
		return "", err
	}
	if p.SharedMemory {
		err := p.CheckHost(remote.Addr(), syscall.ENETUNREACH)
		if _, missing := os.Stat(p.Set.SocketPath(remote)); err == nil && missing != nil && !p.Set.IsLocal(remote.Addr()) {
			err = Unavailablef("%v has no socket in %s: %w", remote, p.Set.SocketDir(), syscall.ENETUNREACH)
		}
		return "", err
	}
	return Blocking(ctx, p, remote.Addr(), func() (string, error) {
		local, err := p.LocalFor(netip.AddrPort{}, remote)
		if err != nil {
			return "", err
		}
		path, err := p.Resolve(local, remote)
		if err != nil {
			return "", err
		}
		defer path.Free()
		return p.DeviceOf(path), nil
	}, func(string) {})
}
