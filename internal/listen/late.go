package listen

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
)

func awaitedPortError(inUse error) error {
	return fmt.Errorf("another listener still has the port, which is bound as soon as it is free: %w", inUse)
}

const (
	// portPoll is how often a listener tries for a port. Nothing announces that one is free.
	portPoll = 50 * time.Millisecond
	// adapterPoll is how often it looks whether the host's adapters have changed. It then tries so
	// many times, since an adapter's parts come up one after another.
	adapterPoll, adapterTries = 2 * time.Second, 3
)

// A lateListener is a provider's listener that may still wait for its port or its adapter.
type lateListener struct {
	addr   netip.AddrPort
	cancel context.CancelFunc
	bound  chan transport.Listener // The channel gets the listener, or is closed without one.
}

// listenLate tries to listen after each pause, if due reports true.
func listenLate(p transport.Provider, o transport.ListenOptions, pause time.Duration, due func() bool) lateListener {
	ctx, cancel := context.WithCancel(context.Background())
	late := lateListener{o.Addr, cancel, make(chan transport.Listener, 1)}
	go func() {
		defer close(late.bound)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			if !due() {
				continue
			}
			s, err := bind(ctx, p, o)
			if err == nil {
				late.bound <- s
				o.Health(nil)
				return
			}
			if errors.Is(err, syscall.EADDRINUSE) {
				err = awaitedPortError(err)
			}
			o.Health(err)
		}
	}()
	return late
}

func awaitPort(p transport.Provider, o transport.ListenOptions) lateListener {
	return listenLate(p, o, portPoll, func() bool { return true })
}

// awaitAdapter takes any adapter for a change at first, since it may have come up just now.
func awaitAdapter(p transport.Provider, o transport.ListenOptions, system provider.System) lateListener {
	var last string
	var tries int
	return listenLate(p, o, adapterPoll, func() bool {
		if survey, _ := provider.Survey(system); survey != last {
			last, tries = survey, adapterTries
		}
		tries--
		return tries >= 0
	})
}

func bind(ctx context.Context, p transport.Provider, o transport.ListenOptions) (transport.Listener, error) {
	if err := p.Check(ctx); err != nil {
		return nil, err
	}
	return p.Listen(ctx, o)
}

func (s lateListener) Addr() netip.AddrPort { return s.addr }

func (s lateListener) Close() error {
	s.cancel()
	if bound, ok := <-s.bound; ok {
		return bound.Close()
	}
	return nil
}
