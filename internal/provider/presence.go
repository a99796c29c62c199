package provider

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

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

// Check loads libfabric and returns an *UnavailableError if this host lacks
// the provider. It must succeed before the provider is used.
// libfabric looks for devices once in a process, and so does Check.
func (p *Provider) Check(ctx context.Context) error {
	p.presence.once.Do(func() {
		p.presence.done = make(chan struct{})
		go func() { // Loading cannot be cancelled, but waiting for it can.
			defer close(p.presence.done)
			lib, err := ofi.Load()
			if err == nil && len(lib.Devices(p.Spec)) == 0 {
				err = p.absent(lib)
			}
			p.presence.lib = lib
			if err != nil {
				p.presence.err = &UnavailableError{err}
			}
		}()
	})
	select {
	case <-p.presence.done:
		return p.presence.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Library returns libfabric, once Check has succeeded.
func (p *Provider) Library() ofi.Library { return p.presence.lib }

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
	return p.Library().Devices(p.Spec)
}
