package provider

import (
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/rdmaport"
)

// surveyEvery keeps a burst of dials from each reading the ports' states, which can take a firmware command.
const surveyEvery = 250 * time.Millisecond

// Survey sums up the host's RDMA ports and its addresses, so that a change of either can be noticed. It also counts the ports.
func Survey(s System) (survey string, ports int) {
	states := rdmaport.States(s.Sysfs())
	if len(states) == 0 {
		return "", 0
	}
	return fmt.Sprint(states, s.Prefixes()), len(states)
}

// adapters is what a provider knows of the host's RDMA ports, which can come up at any time.
type adapters struct {
	mu       sync.Mutex
	survey   string
	lookedAt time.Time
	addrs    []netip.Prefix
}

// look has libfabric list the adapters again if they have changed. It returns p's addresses on them, if there are several ports.
func (a *adapters) look(p *Provider, lib ofi.Library) []netip.Prefix {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.lookedAt) < surveyEvery {
		return a.addrs
	}
	defer func() { a.lookedAt = time.Now() }()
	survey, ports := Survey(p.Set.System)
	if survey == a.survey {
		return a.addrs
	}
	if listed := p.Set.listed.Swap(survey); listed != nil && listed != survey {
		lib.Rescan(p.Spec)
	}
	a.survey, a.addrs = survey, nil
	for _, prefix := range p.Set.Prefixes() {
		if ip := prefix.Addr(); ports > 1 && !p.Spec.RDM && ip.IsGlobalUnicast() && p.hasAddr(lib, ip) {
			a.addrs = append(a.addrs, prefix)
		}
	}
	return a.addrs
}

// Adapters returns the addresses among which p's endpoints can be spread, or none on a host with one
// port. It also finds the adapters that have come up since the last call. It may take milliseconds.
func (p *Provider) Adapters() []netip.Prefix {
	if !p.OnVerbs {
		return nil
	}
	return p.adapters.look(p, p.Library())
}
