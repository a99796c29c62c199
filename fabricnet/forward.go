package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
)

var forwardCommand = cmdline.Command{
	Name:     "forward",
	Summary:  "proxy TCP to a fabric, or a fabric to TCP",
	Synopses: []string{"[flags] --to-fabric LISTEN TARGET", "[flags] --from-fabric LISTEN TARGET"},
	Help: `Accept connections on the address LISTEN, and join each to a new connection to
TARGET. Half-closes and resets pass through both ways. On SIGTERM or an
interrupt, stop listening and let open connections finish.

A pair of them carries any TCP program across a fabric:

  fabricnet forward --from-fabric 192.0.2.1:7000 127.0.0.1:6379   # beside the server
  fabricnet forward --to-fabric 127.0.0.1:6379 192.0.2.1:7000     # beside the client`,
	Run: runForward,
}

func runForward(ctx context.Context, flags *cmdline.Flags, args []string) error {
	providers := flags.Providers()
	toFabric := flags.Bool("to-fabric", false, "listen on plain TCP, and dial the fabric")
	fromFabric := flags.Bool("from-fabric", false, "listen on the fabric, and dial plain TCP")
	drain := flags.NonNegativeDuration("drain", 30*time.Second, "reset the connections still open this `time` after a signal")
	timeout := dialTimeout(flags)
	addresses, err := flags.ParseArgs(args, 2)
	switch {
	case err != nil:
		return err
	case *toFabric == *fromFabric:
		return cmdline.Usagef("give either --to-fabric or --from-fabric")
	case len(addresses) != 2:
		return cmdline.Usagef("give the address to listen on, and the one to forward to")
	}
	if err := cmdline.CheckAddresses(addresses...); err != nil {
		return err
	}

	listen := (&fabricnet.ListenConfig{Config: providers.Config()}).Listen
	dial := (&net.Dialer{Timeout: *timeout}).DialContext
	if *toFabric {
		listen = new(net.ListenConfig).Listen
		dial = (&fabricnet.Dialer{Config: providers.Config(), Timeout: *timeout}).DialContext
	}
	ln, err := listen(ctx, "tcp", addresses[0])
	if err != nil {
		return err
	}
	cmdline.Announce(ln)
	return forward(ctx, ln, *drain, func(ctx context.Context) (net.Conn, error) { return dial(ctx, "tcp", addresses[1]) })
}

// A onceListener makes every Close wait until the port is free. In package net,
// a Close that finds another under way returns at once.
type onceListener struct {
	net.Listener
	close func() error
}

func (l onceListener) Close() error { return l.close() }

// forward accepts until ctx ends, and gives connections drain longer.
func forward(ctx context.Context, ln net.Listener, drain time.Duration, dial func(context.Context) (net.Conn, error)) error {
	ln = onceListener{ln, sync.OnceValue(ln.Close)} // serve closes it too.
	grace, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	defer context.AfterFunc(ctx, func() {
		_ = ln.Close() // Whoever reads the next line can take the port.
		log.Printf("draining for up to %v", drain)
		time.AfterFunc(drain, cutOff)
	})()

	var cut atomic.Int64
	err := cmdline.Serve(ctx, ln, func(client net.Conn) error {
		target, err := dial(grace)
		if err != nil {
			reset(client.(duplex))
		} else {
			err = relay(grace, client.(duplex), target.(duplex))
		}
		if err != nil && grace.Err() != nil {
			cut.Add(1)
			return nil
		}
		return err
	})
	if err == nil && cut.Load() > 0 {
		err = fmt.Errorf("reset %d still open after %v: a longer --drain gives them more time", cut.Load(), drain)
	}
	return err
}
