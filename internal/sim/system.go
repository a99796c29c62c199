package sim

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"slices"
	"testing/fstest"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// system is a process's [provider.System]. Its machine reaches every other.
type system struct{ p *Process }

func (system) Usable(bool) error        { return nil }
func (system) CheckDescriptors() error  { return nil }
func (system) BindsOnlyIPv6() bool      { return false }
func (system) SocketDir() string        { return "" }
func (system) ForeignNamespace() string { return "" }

func (s system) Woken() { s.p.Sleep(0, 0) }

func (s system) CheckDevices() error {
	s.p.Sleep(0, 0)
	if s.p.NoDevice {
		return errors.New("this host has no RDMA device")
	}
	return nil
}

func (s system) Load() (ofi.Library, error) {
	s.p.Sleep(0, s.p.LoadTime)
	return library(s), nil
}

func (s system) Source(local netip.Addr, remote netip.AddrPort) (netip.Addr, error) {
	if s.p.world.OneHost {
		return cmp.Or(local, remote.Addr()), nil
	}
	if slices.Contains(s.p.addrs(), local) {
		return local, nil
	}
	return s.p.source(remote.Addr()), nil
}

func (s system) Prefixes() (prefixes []netip.Prefix) {
	for _, ip := range s.p.addrs() {
		prefixes = append(prefixes, netip.PrefixFrom(ip, 24))
	}
	return prefixes
}

func (s system) Sysfs() fs.FS {
	defer s.p.world.lock()()
	sys := fstest.MapFS{}
	for i := 0; i < len(s.p.addrs()) && !s.p.NoDevice; i++ {
		sys[fmt.Sprintf("class/infiniband/sim%d/ports/1/state", i)] = &fstest.MapFile{Data: []byte("4: ACTIVE")}
	}
	return sys
}

// locks is a process's [budget.MemoryLocks].
type locks struct{ p *Process }

func (l locks) Limit() int64 { return cmp.Or(l.p.LockedLimit, math.MaxInt64) }

func (l locks) Pinned() int64 {
	defer l.p.world.lock()()
	return l.p.pinned
}
