package listen

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/transport"
)

func awaitedPortError(inUse error) error {
	return fmt.Errorf("another listener still has the port, which is bound as soon as it is free: %w", inUse)
}

// portPoll is how often a listener tries for a port. Nothing announces that one is free.
const portPoll = 50 * time.Millisecond

// A lateListener is a provider's listener that may still wait for its port.
type lateListener struct {
	addr   netip.AddrPort
	cancel context.CancelFunc
	bound  chan transport.Listener // The channel gets the listener, or is closed without one.
}

func awaitPort(p transport.Provider, o transport.ListenOptions) lateListener {
	ctx, cancel := context.WithCancel(context.Background())
	late := lateListener{o.Addr, cancel, make(chan transport.Listener, 1)}
	go func() {
		defer close(late.bound)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(portPoll):
			}
			s, err := p.Listen(ctx, o)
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

func (s lateListener) Addr() netip.AddrPort { return s.addr }

func (s lateListener) Close() error {
	s.cancel()
	if bound, ok := <-s.bound; ok {
		return bound.Close()
	}
	return nil
}
