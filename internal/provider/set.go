package provider

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Set is the providers of one host. Any goroutine may call its methods.
type Set struct {
	System
	// Workers run the calls that open an RDM endpoint, which take a thread for tens of milliseconds.
	Workers *Limiter
	// Handshakes bounds the RDM endpoints in handshake with other hosts. Each can
	// take tens of megabytes, and anybody can ask for one.
	Handshakes *Limiter
	// resolvers run address resolution, which takes a thread for two seconds when a
	// host is dead. There are enough for a rack that has lost its power.
	resolvers *Limiter

	pinsFreely func() bool
	listed     atomic.Value // the [Survey] from when libfabric last listed the adapters

	mu        sync.Mutex
	providers map[choice]*Provider
	subnets   []netip.Prefix
	subnetsAt time.Time
}

type choice struct{ name, device string }

// NewSet returns the providers of a system. It asks nothing of that yet, nor whether the process may pin memory without limit.
func NewSet(s System, pinsFreely func() bool) *Set {
	return &Set{
		System: s, pinsFreely: pinsFreely, providers: make(map[choice]*Provider),
		Workers: NewLimiter(16, 2), Handshakes: NewLimiter(16, 4), resolvers: NewLimiter(128, 2),
	}
}

// Lookup finds a provider by its name. If it has devices and one is named, the result uses only
// that one, and is a provider of its own, with its own sessions and shards.
func (s *Set) Lookup(name, device string) (*Provider, bool) {
	i := slices.IndexFunc(table, func(k Kind) bool { return k.Name == name })
	if i < 0 {
		return nil, false
	}
	kind := table[i]
	if kind.HasDevices {
		kind.Spec.Adapter = device
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	key := choice{name, kind.Spec.Adapter}
	if s.providers[key] == nil {
		if kind.PinsQueues && s.pinsFreely() {
			kind.deepen()
		}
		s.providers[key] = &Provider{Kind: kind, Set: s}
	}
	return s.providers[key], true
}

// sharedSpace is for carriers' NAT, and clusters use it as a private range.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

// OnInternet reports whether ip is a public address outside this host's subnets.
func (s *Set) OnInternet(ip netip.Addr) bool {
	if !ip.IsGlobalUnicast() || ip.IsPrivate() || sharedSpace.Contains(ip) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A host with many interfaces takes milliseconds to list them. The list is empty if that has
	// failed, as for want of a descriptor, and a listener must not lose its fabric for life over it.
	if len(s.subnets) == 0 || time.Since(s.subnetsAt) > surveyEvery {
		s.subnets, s.subnetsAt = s.Prefixes(), time.Now()
	}
	return len(s.subnets) > 0 && !slices.ContainsFunc(s.subnets, func(subnet netip.Prefix) bool { return subnet.Contains(ip) })
}
