package msg

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ofi/fd"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

const (
	// rebindEvery is how often a listener whose device has gone looks for it.
	rebindEvery = time.Second
	// acceptWorkers is how many requests are answered at once. Each takes an adapter's firmware a millisecond or more.
	acceptWorkers = 8
)

// listener is an ep.Listener on a passive endpoint. Its goroutine makes every call
// on that but Interrupt and, where the provider allows it, Reject.
type listener struct {
	provider *provider.Provider
	ep.ListenOptions

	mu      sync.Mutex
	pep     ofi.Listener // It is nil while the device is gone.
	closing chan struct{}
	closed  chan struct{}
}

// Listen starts to accept connections.
func Listen(p *provider.Provider, o ep.ListenOptions) (ep.Listener, error) {
	if o.Addr.Addr().IsUnspecified() && o.Network == "tcp" {
		return listenOnBothFamilies(p, o)
	}
	return listen(p, o)
}

// listen opens one passive endpoint.
func listen(p *provider.Provider, o ep.ListenOptions) (ep.Listener, error) {
	l := &listener{provider: p, ListenOptions: o, closing: make(chan struct{}), closed: make(chan struct{})}
	var err error
	if l.pep, err = l.bind(o.Addr); err != nil {
		return nil, err
	}
	l.ListenOptions.Addr = l.pep.Addr()
	go l.serve(l.pep)
	return l, nil
}

func (l *listener) bind(addr netip.AddrPort) (ofi.Listener, error) {
	p := l.provider
	pep, err := p.Library().Listen(p.Spec, addr, l.Backlog, wire.HandshakeTimeout)
	if e, ok := errors.AsType[*ofi.Error](err); ok {
		switch errno := syscall.Errno(e.Code); {
		case p.AddressMeansDevice && errno == syscall.EADDRNOTAVAIL && addr.Port() != 0 && p.HasAddr(addr.Addr()):
			return nil, os.NewSyscallError("bind", syscall.EADDRINUSE) // Linux says that if either listener is a wildcard.
		case e.Code == ofi.NoData, p.AddressMeansDevice && (errno == syscall.ENODEV || errno == syscall.EADDRNOTAVAIL):
			return nil, provider.Unavailablef("no device of this provider has the address %v (\"fabricnet info\" lists devices): %w",
				addr.Addr(), syscall.EADDRNOTAVAIL)
		case p.TCPPort && e.Call == "fi_listen" && errno == syscall.EINVAL:
			return nil, explainBind(addr, err)
		}
	}
	if err != nil {
		return nil, ep.SetupError("bind", err)
	}
	if got := pep.Addr().Addr(); got.WithZone("") != addr.Addr().WithZone("") {
		pep.Close()
		return nil, provider.Unavailablef("the provider bound %v when asked for %v", got, addr.Addr())
	}
	l.openDoor(pep)
	return pep, nil
}

// openDoor tells the door if the passive endpoint has the TCP port, and whether control sockets get in there.
func (l *listener) openDoor(pep ofi.Listener) {
	p, door := l.provider, l.Gate.Door()
	watched := pep.Watch(fd.Watcher{
		Hold:       door.Hold,
		OnStranger: func(client netip.AddrPort) { l.Gate.Refused(client, wire.Refusal(wire.RefusedMalformed)) },
		OnShortage: func() { l.Gate.CloseIdle() },
	})
	switch {
	case watched:
		door.ShareWith(p.Name, pep.Addr().Port())
	case p.TCPPort || p.OnSoftIWARPAt(pep.Addr().Addr()):
		door.Cede(p.Name)
	}
}

// explainBind asks the kernel why a bind failed, which the sockets provider hides.
func explainBind(addr netip.AddrPort, err error) error {
	ln, kernelErr := new(net.ListenConfig).Listen(netutil.Plain(context.Background()), "tcp", addr.String())
	if cause, ok := errors.AsType[*os.SyscallError](kernelErr); ok {
		return cause
	}
	if ln != nil {
		_ = ln.Close()
	}
	return err
}

func (l *listener) Addr() netip.AddrPort { return l.ListenOptions.Addr }

func (l *listener) Close() error {
	l.mu.Lock()
	close(l.closing)
	if l.pep != nil {
		l.pep.Interrupt()
	}
	l.mu.Unlock()
	<-l.closed
	return nil
}

func (l *listener) serve(pep ofi.Listener) {
	defer close(l.closed)
	for pep != nil {
		err := l.answerAll(pep)
		l.setPassive(nil)
		pep.Close()
		if errors.Is(err, ofi.ErrInterrupted) {
			return
		}
		pep = l.rebind(err)
	}
}

// answerAll answers requests until the passive endpoint fails or is interrupted.
func (l *listener) answerAll(pep ofi.Listener) error {
	var answering sync.WaitGroup
	defer answering.Wait()
	workers := make(chan struct{}, acceptWorkers)
	for {
		path, data, err := pep.Next()
		switch {
		case err != nil:
			return err
		case !l.provider.Spec.ThreadSafe:
			l.answer(pep, path, data)
		default:
			workers <- struct{}{}
			answering.Go(func() {
				l.answer(pep, path, data)
				<-workers
			})
		}
	}
}

// setPassive reports false if the listener is closing.
func (l *listener) setPassive(pep ofi.Listener) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.closing:
		l.pep = nil
		return false
	default:
		l.pep = pep
		return true
	}
}

// rebind reports the loss of a device until it can listen again. It returns
// nil if the listener closes first.
func (l *listener) rebind(lost error) ofi.Listener {
	for {
		l.Gate.Health(fmt.Errorf("%s lost its device or address, and tries to bind again every %v "+
			"(a replaced device may need the process restarted): %w", l.provider.Name, rebindEvery, lost))
		select {
		case <-l.closing:
			return nil
		case <-time.After(rebindEvery):
		}
		pep, err := l.bind(l.Addr())
		if err != nil {
			lost = err
			continue
		}
		if !l.setPassive(pep) {
			pep.Close()
			return nil
		}
		l.Gate.Health(nil)
		return pep
	}
}
