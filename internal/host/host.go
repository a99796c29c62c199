// Package host puts the library together. A Host has all the state that would otherwise
// be the process's, so the simulation can run many side by side.
package host

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/dial"
	"github.com/fabricnet/fabricnet/internal/ep/shm"
	"github.com/fabricnet/fabricnet/internal/fabric"
	"github.com/fabricnet/fabricnet/internal/kernel"
	"github.com/fabricnet/fabricnet/internal/listen"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/session"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A Machine is all that a host asks of the world outside it.
type Machine struct {
	Runtime progress.Runtime
	System  provider.System
	Sockets kernel.Sockets
	Control control.Network
	Shared  shm.System
	Locks   budget.MemoryLocks
}

// A Host is one instance of the library. Its fields never change, and any goroutine may use them.
type Host struct {
	Budget    *budget.Budget
	Providers *provider.Set
	Shards    *progress.Set
	Fabrics   *fabric.Stack
	Kernel    *kernel.Provider
	Registry  *metrics.Registry
	Dialer    *dial.Dialer
	Binder    *listen.Binder
}

// New returns a host on m. It starts no goroutine, and asks nothing of m yet.
func New(m Machine) *Host {
	h := &Host{
		Budget: budget.New(m.Locks), Providers: provider.NewSet(m.System, func() bool { return m.Locks.Limit() == math.MaxInt64 }),
		Kernel: kernel.New(m.Sockets, m.System), Registry: new(metrics.Registry),
	}
	h.Shards = progress.NewSet(m.Runtime, h.Budget)
	h.Fabrics = &fabric.Stack{Sessions: session.NewSet(h.Shards, m.Shared, m.Control, h.Registry.AnyOpen), Registry: h.Registry}
	h.Dialer = dial.NewDialer(m.System, h.Kernel, h.Registry)
	h.Binder = &listen.Binder{System: m.System, Kernel: h.Kernel, Registry: h.Registry, Network: m.Control, CloseIdle: h.Fabrics.Sessions.CloseIdle}
	return h
}

// The process's host is made as the program starts. At first use, it might get the
// clock and the channels of a testing/synctest bubble.
var process = New(Machine{
	Runtime: progress.GoRuntime(), System: new(provider.OS), Sockets: kernel.PackageNet{},
	Control: control.OS{}, Shared: shm.OS{}, Locks: budget.ProcessLocks{},
})

// Default returns the host of the running process.
func Default() *Host { return process }

type contextKey struct{}

// NewContext returns a context with which the API dials and listens on h.
func NewContext(ctx context.Context, h *Host) context.Context {
	return context.WithValue(ctx, contextKey{}, h)
}

// FromContext returns the host that NewContext has put in ctx, or else the default.
func FromContext(ctx context.Context) *Host {
	if h, ok := ctx.Value(contextKey{}).(*Host); ok {
		return h
	}
	return process
}

// Select returns the named providers, restricted to the device if that is not empty.
// origin says where the names come from, for the error.
func (h *Host) Select(names []string, device, origin string) ([]transport.Provider, error) {
	list := make([]transport.Provider, len(names))
	for i, name := range names {
		if name == transport.Kernel {
			list[i] = h.Kernel
			continue
		}
		p, ok := h.Providers.Lookup(name, device)
		if !ok {
			return nil, fmt.Errorf("unknown provider %q in %s: choose from %s, %s", name, origin, strings.Join(provider.Names(), ", "), transport.Kernel)
		}
		list[i] = h.Fabrics.Provider(p, slices.Contains(names, transport.Kernel))
	}
	if slices.Equal(names, []string{transport.Kernel}) { // A malformed memory limit concerns only fabrics.
		return list, nil
	}
	return list, h.Budget.Check()
}
