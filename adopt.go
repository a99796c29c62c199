package fabricnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
)

// Adopt takes a *[net.TCPListener] that the program already has, from systemd, from
// a parent process or with SO_REUSEPORT. It serves that as the provider kernel,
// listed or not, and adds the listed fabrics on its address. It skips those that
// need the TCP port themselves, or a right to it that the process lacks, and all of
// them if ln is in another network namespace. The result is a *[Listener], which has
// no deadline and whose Close closes ln. If Adopt fails, ln is left as it was.
//
// It is made for replacing a server without a failed request. Where the predecessor
// still holds a fabric's port, Adopt returns at once, and the listener binds that
// port as soon as it is free; [Listener.Info] tells. And after Close, Accept goes on
// to return the clients that had connected by then, and only then [net.ErrClosed].
// Those that it has not taken after two seconds are reset. TCP clients in the kernel's
// own queue survive only if another process has the socket too.
func (lc *ListenConfig) Adopt(ctx context.Context, ln net.Listener) (net.Listener, error) {
	tcp, ok := ln.(*net.TCPListener)
	if !ok || tcp == nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: fmt.Errorf("cannot adopt a %T: it has to be a *net.TCPListener", ln)}
	}
	b, err := lc.adopt(ctx, tcp)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Addr: ln.Addr(), Err: err}
	}
	return lc.announce(b), nil
}

func (lc *ListenConfig) adopt(ctx context.Context, ln *net.TCPListener) (*binding, error) {
	cfg, list, err := lc.settings()
	if err != nil {
		return nil, err
	}
	addr, network := netutil.AddrPort(ln.Addr()), "tcp"
	switch {
	case addr.Addr() == netip.IPv4Unspecified():
		network = "tcp4"
	case addr.Addr() == netip.IPv6Unspecified() && onlyIPv6(ln):
		network = "tcp6"
	}
	b := &binding{network: network, queue: newAcceptQueue(lc, cfg, network)}
	b.queue.adopted = true
	onTCPPort, list := splitByPort(list)
	for _, p := range slices.DeleteFunc(onTCPPort, isKernel) {
		b.skip(p, provider.Unavailablef("it needs the TCP port, which the adopted listener has"))
	}
	if inOtherNamespace(ln) { // Its address means another host here.
		for _, p := range list {
			b.skip(p, provider.Unavailablef("the adopted socket is in another network namespace"))
		}
		list = nil
	}
	if err = b.open(ctx, list, addr); err == nil {
		err = ln.SetDeadline(time.Time{})
	}
	if err != nil {
		b.queue.close()
		_ = b.close() // The error that matters is the first.
		return nil, err
	}
	b.addr = tcpAddr(addr)
	b.queue.serve(kernelName, nil)
	b.sources = append(b.sources, serveKernel(ln, b.queue))
	return b, nil
}

// bindLater deals with a provider whose port another listener has.
func (b *binding) bindLater(p carrier, addr netip.AddrPort, inUse error) {
	if provider.ForeignNamespace() != "" { // Another goroutine would bind in the process's own.
		b.skip(p, fmt.Errorf("another listener has the port, and only a listener in the process's own network namespace can wait for it: %w", inUse))
		return
	}
	b.queue.serve(p.name(), awaitedPortError(inUse))
	b.sources = append(b.sources, awaitPort(p, b.network, addr, b.queue))
}

func awaitedPortError(inUse error) error {
	return fmt.Errorf("another listener still has the port, which is bound as soon as it is free: %w", inUse)
}

// portPoll is how often a listener tries for a port. Nothing announces that one is free.
const portPoll = 50 * time.Millisecond

// A lateSource is a provider's listener that may still wait for its port.
type lateSource struct {
	addr   netip.AddrPort
	cancel context.CancelFunc
	bound  chan source // It gets the listener, or is closed without one.
}

func awaitPort(p carrier, network string, addr netip.AddrPort, q *acceptQueue) lateSource {
	ctx, cancel := context.WithCancel(context.Background())
	late := lateSource{addr, cancel, make(chan source, 1)}
	go func() {
		defer close(late.bound)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(portPoll):
			}
			s, err := p.listen(ctx, network, addr, q)
			if err == nil {
				late.bound <- s
				q.setHealth(p.name(), nil)
				return
			}
			if errors.Is(err, syscall.EADDRINUSE) {
				err = awaitedPortError(err)
			}
			q.setHealth(p.name(), err)
		}
	}()
	return late
}

func (s lateSource) Addr() netip.AddrPort { return s.addr }

func (s lateSource) Close() error {
	s.cancel()
	if bound, ok := <-s.bound; ok {
		return bound.Close()
	}
	return nil
}
