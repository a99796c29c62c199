package fabricnet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A carrier is a provider as Config.Providers knows it: Go's own TCP, or a fabric.
// Where it is absent or cannot serve an address, its error is an
// *provider.UnavailableError.
type carrier interface {
	name() string
	// usesTCPPort reports whether a listener takes the kernel's TCP port.
	usesTCPPort() bool
	// crossesLinks reports whether silence may be a network's, and not only a listener's.
	crossesLinks() bool
	// ruleOut reports whether it is plain that the provider cannot serve ip. It loads nothing
	// and never waits. The errno is what TCP says of an address that is another host's.
	ruleOut(ip netip.Addr, errno syscall.Errno) error
	// check loads the provider and reports whether this host has it.
	check(ctx context.Context) error
	// absence returns check's error if that has just found the provider absent. It never waits.
	absence() error
	dial(ctx context.Context, cfg *Config, local, remote netip.AddrPort, watch *stopwatch) (*Conn, error)
	listen(ctx context.Context, network string, addr netip.AddrPort, q *acceptQueue) (source, error)
}

// A source feeds one provider's connections to a listener's queue.
type source interface {
	Addr() netip.AddrPort
	Close() error
}

// providers returns the providers that c selects, in order.
func (c *Config) providers() ([]carrier, error) {
	origin := provider.ListEnv
	names, own := provider.Select(c.Providers)
	if own {
		origin = "Config.Providers"
	}

	var list []carrier
	for _, name := range names {
		p, ok := lookupProvider(name, c.Device, slices.Contains(names, kernelName))
		if !ok {
			return nil, fmt.Errorf("unknown provider %q in %s: choose from %s, %s",
				name, origin, strings.Join(provider.Names(), ", "), kernelName)
		}
		list = append(list, p)
	}
	return list, nil
}

func lookupProvider(name, device string, besideKernel bool) (carrier, bool) {
	if name == kernelName {
		return kernel{}, true
	}
	p, ok := provider.Lookup(name)
	if !ok {
		return nil, false
	}
	return fabric{p.On(device), besideKernel}, true
}

// splitByPort returns the providers whose listeners take the kernel's TCP port, and the others.
func splitByPort(list []carrier) (onTCPPort, others []carrier) {
	for _, p := range list {
		if p.usesTCPPort() {
			onTCPPort = append(onTCPPort, p)
		} else {
			others = append(others, p)
		}
	}
	return onTCPPort, others
}

func isKernel(p carrier) bool { return p.name() == kernelName }

func unavailable(err error) bool {
	_, ok := errors.AsType[*provider.UnavailableError](err)
	return ok
}

// rejected reports whether a fabricnet listener turned the dial down.
func rejected(err error) bool {
	_, ok := errors.AsType[*wire.RejectedError](err)
	return ok
}

// A failure is one provider's reason not to carry a dial or a listener.
type failure struct {
	provider string
	err      error
}

type failures []failure

func (fs failures) skips() []Skip {
	var skips []Skip
	for _, f := range fs {
		skips = append(skips, Skip{f.provider, f.err.Error()})
	}
	return skips
}

// err sums up why no provider worked. If only one was in a position to try,
// its error stands alone, as it would on TCP.
func (fs failures) err() error {
	tried := slices.DeleteFunc(slices.Clone(fs), func(f failure) bool { return unavailable(f.err) })
	switch len(tried) {
	case 0:
		return &providersError{"no usable provider: " + fs.String() + "; for plain TCP, list the provider kernel", fs}
	case 1:
		return tried[0].err
	default:
		return &providersError{tried.String(), tried}
	}
}

// String names each reason once, after the providers that share it.
func (fs failures) String() string {
	var b strings.Builder
	for i, f := range fs {
		b.WriteString(f.provider)
		switch {
		case i == len(fs)-1:
			fmt.Fprintf(&b, ": %v", f.err)
		case fs[i+1].err.Error() == f.err.Error():
			b.WriteString(", ")
		default:
			fmt.Fprintf(&b, ": %v; ", f.err)
		}
	}
	return b.String()
}

// providersError gives every provider's reason, and acts as the last one's.
type providersError struct {
	text  string
	fails failures
}

func (e *providersError) Error() string { return e.text }
func (e *providersError) Unwrap() error { return e.fails[len(e.fails)-1].err }
func (e *providersError) Timeout() bool { return isTimeout(e.Unwrap()) }

func (e *providersError) Temporary() bool {
	var t interface{ Temporary() bool }
	return errors.As(e.Unwrap(), &t) && t.Temporary()
}

// Is finds a memory limit whichever provider has met it.
func (e *providersError) Is(target error) bool {
	return target == ErrMemoryLimit && slices.ContainsFunc(e.fails, func(f failure) bool { return errors.Is(f.err, target) })
}

func isTimeout(err error) bool {
	var t interface{ Timeout() bool }
	return errors.As(err, &t) && t.Timeout()
}
