package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/rdmaport"
)

// DeviceEnv names the device for a program that names none.
const DeviceEnv = "FABRICNET_DEVICE"

// SelectDevice returns the device in force, given a program's own choice, or "".
func SelectDevice(given string) string {
	return cmp.Or(strings.TrimSpace(given), strings.TrimSpace(os.Getenv(DeviceEnv)))
}

// Uses reports whether p may use the device.
func (p *Provider) Uses(device string) bool {
	return p.Spec.Adapter == "" || ofi.SameDevice(device, p.Spec.Adapter)
}

func (p *Provider) noSuchDevice(devices []Device) error {
	var names []string
	for _, d := range devices {
		names = append(names, d.Name)
	}
	remedy := fmt.Sprintf("choose from %s in Config.Device or %s", strings.Join(names, ", "), DeviceEnv)
	if p.OnVerbs { // libfabric leaves out a device that is down, or that it cannot open.
		if obstacle := rdmaport.ThisHost().Obstacle(p.Spec.Adapter); obstacle != "" {
			remedy = obstacle + "; or " + remedy
		}
	}
	return fmt.Errorf("it has no usable device %q: %s", p.Spec.Adapter, remedy)
}

// LocalFor returns the address from which to dial remote, which has to be the
// chosen device's if there is one. local may be unset.
func (p *Provider) LocalFor(local, remote netip.AddrPort) (netip.AddrPort, error) {
	if p.Spec.Adapter == "" || p.Spec.AdapterByInterface || local.Addr().IsValid() && !local.Addr().IsUnspecified() {
		return local, p.CheckLocal(local.Addr())
	}
	if routed, err := p.Set.Source(netip.Addr{}, remote); err == nil && p.CheckLocal(routed) == nil {
		return local, nil
	}
	var best netip.Addr
	for _, prefix := range p.Set.Prefixes() {
		ip := prefix.Addr()
		better := !best.IsValid() || prefix.Contains(remote.Addr())
		if better && ip.Is4() == remote.Addr().Is4() && ip.IsGlobalUnicast() && p.CheckLocal(ip) == nil {
			best = ip
		}
	}
	if !best.IsValid() {
		return local, Unavailablef("the device %s has no address from which to reach %v: %w", p.Spec.Adapter, remote.Addr(), syscall.ENETUNREACH)
	}
	return netip.AddrPortFrom(best, local.Port()), nil
}

// CheckLocal rules out an address of this host that is not the chosen device's.
func (p *Provider) CheckLocal(ip netip.Addr) error {
	if p.Spec.Adapter == "" || !ip.IsValid() || p.HasAddr(ip) {
		return nil
	}
	return Unavailablef("%v is not an address of the device %s: %w", ip, p.Spec.Adapter, syscall.EADDRNOTAVAIL)
}

// HasAddr reports whether ip is a wildcard, or on a device that p uses.
func (p *Provider) HasAddr(ip netip.Addr) bool {
	return ip.IsUnspecified() || p.hasAddr(p.Library(), ip)
}

func (p *Provider) hasAddr(lib ofi.Library, ip netip.Addr) bool {
	path, err := p.resolveLocal(lib, ip)
	if err == nil {
		path.Free()
	}
	return err == nil
}

// A Device is one of a provider's domains.
type Device = ofi.Device

// Devices lists where the provider can run on this host, or says why it can run nowhere.
func (p *Provider) Devices(ctx context.Context) ([]Device, error) {
	if err := p.Check(ctx); err != nil {
		return nil, err
	}
	if p.SharedMemory {
		return nil, nil
	}
	devices := p.Library().Devices(p.Spec)
	devices = slices.DeleteFunc(devices, func(d Device) bool { return !p.Uses(d.Name) })
	if !p.OnVerbs {
		return devices, nil
	}
	if err := budget.CheckLocked(budget.ProcessLocks{}); err != nil {
		return nil, &UnavailableError{err}
	}
	// Before release 1.20, that list gives mlx5_10 the addresses of mlx5_1.
	addrs := p.addrsByDevice()
	for i, d := range devices {
		devices[i].Addrs = addrs[d.Name]
	}
	// It also has devices that no address leads to.
	if len(addrs) == 0 {
		if obstacle := rdmaport.ThisHost().Obstacle(p.Spec.Adapter); obstacle != "" {
			return nil, &UnavailableError{errors.New(obstacle)}
		}
	}
	return devices, nil
}

func (p *Provider) addrsByDevice() map[string][]netip.Addr {
	addrs := make(map[string][]netip.Addr)
	for _, ip := range p.Set.HostAddrs() {
		if ip.IsLoopback() || ip.Is6() && ip.IsLinkLocalUnicast() {
			continue
		}
		if path, err := p.ResolveLocal(ip); err == nil {
			addrs[path.Device()] = append(addrs[path.Device()], ip)
			path.Free()
		}
	}
	return addrs
}
