package provider

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/rdmaport"
)

// An UnavailableError says that a provider is absent, or cannot serve an
// address at all. The next provider in a list may.
type UnavailableError struct{ Err error }

func (e *UnavailableError) Error() string { return e.Err.Error() }
func (e *UnavailableError) Unwrap() error { return e.Err }

// ErrUnavailable matches every *UnavailableError.
var ErrUnavailable = errors.New("the provider is unavailable")

// Is reports whether target is [ErrUnavailable].
func (*UnavailableError) Is(target error) bool { return target == ErrUnavailable }

// IsUnavailable reports whether err is an *UnavailableError, or wraps one.
func IsUnavailable(err error) bool { return errors.Is(err, ErrUnavailable) }

// Unavailablef returns an *UnavailableError.
func Unavailablef(format string, args ...any) error {
	return &UnavailableError{fmt.Errorf(format, args...)}
}

// absenceMemory is how long a provider counts as absent without another look.
const absenceMemory = time.Second

// presence is what is known of whether this host has a provider. Only success is
// known for good: an interface may come up at any time.
type presence struct {
	lib       atomic.Pointer[ofi.Library] // It is set once the provider has been found.
	softIWARP atomic.Bool

	mu       sync.Mutex
	search   *search // the one under way
	absence  error   // from the last search that found nothing
	absentAt time.Time

	// others names the providers that this host has, which takes a query for each.
	// Only searches use it.
	others string
}

// A search is one look for a provider, on behalf of every Check that waits.
type search struct {
	done chan struct{} // It is closed once err is set.
	err  error
}

// RuleOut returns an *UnavailableError if it is plain without libfabric that the provider
// cannot serve ip. It comes before Check, so that a process loads the library only where that
// has work. The errno is as for [Provider.CheckHost].
func (p *Provider) RuleOut(ip netip.Addr, errno syscall.Errno) error {
	if err := p.Set.Usable(!p.SharedMemory); err != nil {
		return &UnavailableError{err}
	}
	if p.SharedMemory { // The routing table is too slow to ask at each dial.
		return nil
	}
	return p.CheckHost(ip, errno)
}

// Check returns an *UnavailableError if this host lacks the provider, and loads libfabric
// unless it can tell without. Its other errors are shortages, and those of ctx. It must
// succeed before the provider is used. After a failure, the next call looks again.
func (p *Provider) Check(ctx context.Context) error {
	if err := p.Set.Usable(!p.SharedMemory); err != nil {
		return &UnavailableError{err}
	}
	if p.found() {
		return nil
	}
	s := p.startSearch()
	select {
	case <-s.done:
		p.Set.Woken()
		return s.err
	case <-ctx.Done(): // Loading cannot be cancelled, but waiting for it can.
		return ctx.Err()
	}
}

func (p *Provider) found() bool { return p.SharedMemory || p.presence.lib.Load() != nil }

// Absence returns Check's *UnavailableError, if it has just given one. It never waits.
func (p *Provider) Absence() error {
	if p.found() {
		return nil
	}
	p.presence.mu.Lock()
	defer p.presence.mu.Unlock()
	if time.Since(p.presence.absentAt) > absenceMemory {
		return nil
	}
	return p.presence.absence
}

// startSearch returns the search under way, if there is one.
func (p *Provider) startSearch() *search {
	p.presence.mu.Lock()
	defer p.presence.mu.Unlock()
	if p.presence.search == nil {
		s := &search{done: make(chan struct{})}
		p.presence.search = s
		go func() { p.endSearch(s, p.find()) }()
	}
	return p.presence.search
}

func (p *Provider) endSearch(s *search, err error) {
	p.presence.mu.Lock()
	defer p.presence.mu.Unlock()
	if err != nil && !ofi.IsShortage(err) {
		err = &UnavailableError{err}
		p.presence.absence, p.presence.absentAt = err, time.Now()
	}
	p.presence.search, s.err = nil, err
	close(s.done)
}

func (p *Provider) find() error {
	if p.OnVerbs {
		if err := p.Set.CheckDevices(); err != nil {
			return err
		}
	}
	lib, err := p.Set.Load()
	if err != nil {
		return err
	}
	if lib.Version().Before(p.Since) {
		return fmt.Errorf("it needs libfabric %v or later, and this is %v", p.Since, lib.Version())
	}
	if p.presence.others == "" { // Some providers start at their first query.
		if err := p.Set.CheckDescriptors(); err != nil {
			return err
		}
	}
	if p.OnVerbs {
		p.adapters.look(p, lib)
	}
	devices := lib.Devices(p.Spec)
	if len(devices) == 0 {
		return p.absent(lib)
	}
	if !slices.ContainsFunc(devices, func(d Device) bool { return p.Uses(d.Name) }) {
		return p.noSuchDevice(devices)
	}
	p.presence.softIWARP.Store(p.OnVerbs && slices.ContainsFunc(devices, func(d Device) bool { return rdmaport.IsSoftIWARP(p.Set.Sysfs(), d.Name) }))
	p.presence.lib.Store(&lib)
	return nil
}

// OnSoftIWARP reports whether Check has found such a device among the provider's. Its
// connections are TCP sockets, so it takes the TCP port as other RDMA devices do not.
func (p *Provider) OnSoftIWARP() bool { return p.presence.softIWARP.Load() }

// OnSoftIWARPAt is OnSoftIWARP for the devices that have an address of this host, which may be a wildcard.
func (p *Provider) OnSoftIWARPAt(ip netip.Addr) bool {
	if !p.OnSoftIWARP() || ip.IsUnspecified() {
		return p.OnSoftIWARP()
	}
	path, err := p.ResolveLocal(ip)
	if err != nil {
		return false
	}
	defer path.Free()
	return rdmaport.IsSoftIWARP(p.Set.Sysfs(), path.Device())
}

// Library returns libfabric, once Check has succeeded.
func (p *Provider) Library() ofi.Library { return *p.presence.lib.Load() }
