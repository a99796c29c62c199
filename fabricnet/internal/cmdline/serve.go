package cmdline

import (
	"context"
	"errors"
	"log"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet"
)

// Announce tells the user where ln listens, and on what.
func Announce(ln net.Listener) {
	on := "plain TCP"
	if ln, ok := ln.(*fabricnet.Listener); ok {
		on = strings.Join(ln.Info().Providers, ", ")
	}
	log.Printf("listening on %v (%s)", ln.Addr(), on)
}

// Serve runs handle for each connection until ctx ends, and logs its errors.
// Serve closes ln, and then waits for the handlers.
func Serve(ctx context.Context, ln net.Listener, handle func(net.Conn) error) error {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer ln.Close()
	defer context.AfterFunc(ctx, func() { _ = ln.Close() })()

	for {
		c, err := ln.Accept()
		var failure interface{ Temporary() bool }
		switch {
		case err == nil:
			handlers.Go(func() {
				if err := handle(c); err != nil {
					log.Printf("%v: %v", c.RemoteAddr(), err)
				}
			})
		case ctx.Err() != nil:
			return nil
		case errors.As(err, &failure) && failure.Temporary():
			// Out of descriptors, or a device is down: either takes a while to pass.
			log.Print(err)
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		default:
			return err
		}
	}
}
