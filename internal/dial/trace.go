package dial

import (
	"cmp"
	"context"
	"net"
	"net/http/httptrace"
	"net/netip"
	"slices"
	"sync"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A connectTrace calls httptrace's ConnectStart and ConnectDone once for each address
// that a dial tries, on however many providers. A nil one does nothing.
type connectTrace struct {
	hooks   *httptrace.ClientTrace
	network string

	mu    sync.Mutex // The two IP versions may be tried at once.
	tried []triedAddr
}

type triedAddr struct {
	addr netip.AddrPort
	err  error // of the last attempt
}

// takeConnectTrace returns a context in which package net reports lookups, and not
// the sockets that a resolver or a provider connects.
func takeConnectTrace(ctx context.Context, network string) (context.Context, *connectTrace) {
	hooks := httptrace.ContextClientTrace(ctx)
	if hooks == nil || hooks.ConnectStart == nil && hooks.ConnectDone == nil {
		return ctx, nil
	}
	// A trace with no hook for package net would leave the old ones in force.
	lookups := &httptrace.ClientTrace{DNSStart: hooks.DNSStart, DNSDone: hooks.DNSDone, ConnectStart: func(_, _ string) {}}
	return httptrace.WithClientTrace(untraced{ctx}, lookups), &connectTrace{hooks: hooks, network: network}
}

// untraced hides a context's trace, with which a new one would be merged.
type untraced struct{ context.Context }

func (c untraced) Value(key any) any {
	value := c.Context.Value(key)
	if _, ok := value.(*httptrace.ClientTrace); ok {
		return nil
	}
	return value
}

func (t *connectTrace) index(addr netip.AddrPort) int {
	return slices.IndexFunc(t.tried, func(a triedAddr) bool { return a.addr == addr })
}

// start precedes each attempt, and note follows it.
func (t *connectTrace) start(addr netip.AddrPort) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := t.index(addr); i >= 0 {
		t.tried[i].err = nil
		return
	}
	t.tried = append(t.tried, triedAddr{addr: addr})
	if t.hooks.ConnectStart != nil {
		t.hooks.ConnectStart(t.network, addr.String())
	}
}

func (t *connectTrace) note(addr netip.AddrPort, err error) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tried[t.index(addr)].err = err
}

// end takes the dial's outcome. Until then, any address may be tried again.
func (t *connectTrace) end(c transport.Conn, err error) {
	if t == nil {
		return
	}
	if t.hooks.ConnectDone == nil {
		return
	}
	for _, a := range t.tried {
		var outcome error
		if c == nil || netutil.AddrPort(c.Label().Remote).Addr().WithZone("") != a.addr.Addr().WithZone("") {
			why := cmp.Or[error](a.err, err, netutil.ContextError{Err: context.Canceled})
			outcome = &net.OpError{Op: "dial", Net: t.network, Addr: netutil.TCPAddr(a.addr), Err: why}
		}
		t.hooks.ConnectDone(t.network, a.addr.String(), outcome)
	}
}
