package provider

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// An UnavailableError says that a provider is absent, or cannot serve an
// address at all. The next provider in a list may.
type UnavailableError struct{ Err error }

func (e *UnavailableError) Error() string { return e.Err.Error() }
func (e *UnavailableError) Unwrap() error { return e.Err }

// Unavailablef returns an *UnavailableError.
func Unavailablef(format string, args ...any) error {
	return &UnavailableError{fmt.Errorf(format, args...)}
}

// LibraryVersion loads libfabric and returns its release.
func LibraryVersion() (string, error) {
	lib, err := ofi.Load()
	if err != nil {
		return "", err
	}
	return lib.Version().String(), nil
}

// absenceMemory is how long a provider counts as absent without another look.
const absenceMemory = time.Second

// presence is what is known of whether this host has a provider. Only success is
// known for good: an interface comes up, and /dev/shm gets room again.
type presence struct {
	lib atomic.Pointer[ofi.Library] // It is set once the provider has been found.

	mu       sync.Mutex
	search   *search // the one under way
	absence  error   // from the last search that found nothing
	absentAt time.Time

	// explanation is absent's, which takes a query for every provider. Only searches use it.
	explanation error
}

// A search is one look for a provider, on behalf of every Check that waits.
type search struct {
	done chan struct{} // It is closed once err is set.
	err  error
}

// Check loads libfabric and returns an *UnavailableError if this host lacks the
// provider. Its other errors are shortages, and those of ctx. It must succeed
// before the provider is used. After a failure, the next call looks again.
func (p *Provider) Check(ctx context.Context) error {
	if p.found() {
		return nil
	}
	s := p.startSearch()
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done(): // Loading cannot be cancelled, but waiting for it can.
		return ctx.Err()
	}
}

func (p *Provider) found() bool { return p.presence.lib.Load() != nil }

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
	lib, err := ofi.Load()
	if err != nil {
		return err
	}
	if p.presence.explanation == nil { // Some providers start at their first query.
		if err := ofi.CheckDescriptors(); err != nil {
			return err
		}
	}
	if len(lib.Devices(p.Spec)) > 0 {
		p.presence.lib.Store(&lib)
		return nil
	}
	if p.presence.explanation == nil {
		p.presence.explanation = p.absent(lib)
	}
	return p.presence.explanation
}

// Library returns libfabric, once Check has succeeded.
func (p *Provider) Library() ofi.Library { return *p.presence.lib.Load() }

// absent says why the provider is missing, and which ones are not.
func (p *Provider) absent(lib ofi.Library) error {
	present := []string{}
	for _, other := range table {
		if len(lib.Devices(other.Spec)) > 0 {
			present = append(present, other.Name)
		}
	}
	why := p.Needs
	if filter := os.Getenv("FI_PROVIDER"); hides(filter, p.Spec.Provider) {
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
	devices := p.Library().Devices(p.Spec)
	if !p.Spec.ConnectionManager {
		return devices
	}
	// Before release 1.20, that list gives mlx5_10 the addresses of mlx5_1.
	addrs := p.addrsByDevice()
	for i, d := range devices {
		devices[i].Addrs = addrs[d.Name]
	}
	return devices
}

func (p *Provider) addrsByDevice() map[string][]netip.Addr {
	addrs := make(map[string][]netip.Addr)
	for _, ip := range HostAddrs() {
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
