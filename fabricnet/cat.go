package main

import (
	"context"
	"io"
	"net"
	"os"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/fabricnet/internal/host"
)

var catCommand = cmdline.Command{
	Name:     "cat",
	Summary:  "copy standard input and output over a fabric",
	Synopses: []string{"[flags] ADDRESS", "[flags] --listen ADDRESS"},
	Help: `Send standard input over one connection, and write what arrives to standard
output. The end of the input is passed on as a half-close. cat exits when both
directions have ended, but does not wait for input from a terminal.

  fabricnet cat --listen 192.0.2.1:7000 | tar x
  tar c data | fabricnet cat 192.0.2.1:7000`,
	Run: runCat,
}

func runCat(ctx context.Context, flags *cmdline.Flags, args []string) error {
	providers := flags.Providers()
	listen := flags.String("listen", "", "accept one connection on this `address`")
	timeout := dialTimeout(flags)
	addresses, err := flags.ParseArgs(args, 1)
	if err != nil {
		return err
	}
	if *listen != "" {
		addresses = append(addresses, *listen)
	}
	if len(addresses) != 1 {
		return cmdline.Usagef("give either --listen or an address to dial")
	}
	if err := cmdline.CheckAddresses(addresses...); err != nil {
		return err
	}

	var c net.Conn
	if *listen != "" {
		c, err = acceptOne(ctx, providers.Config(), *listen)
	} else {
		c, err = (&fabricnet.Dialer{Config: providers.Config(), Timeout: *timeout}).DialContext(ctx, "tcp", addresses[0])
	}
	if err != nil {
		return err
	}
	if err := cat(ctx, c.(duplex)); err != nil {
		reset(c.(duplex)) // The peer must not take what it got for the whole.
		return err
	}
	return c.Close()
}

func dialTimeout(flags *cmdline.Flags) *time.Duration {
	return flags.NonNegativeDuration("timeout", 10*time.Second, "give up on a dial after this `time`; 0 means never")
}

func acceptOne(ctx context.Context, cfg fabricnet.Config, address string) (net.Conn, error) {
	ln, err := (&fabricnet.ListenConfig{Config: cfg}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer ln.Close()
	defer context.AfterFunc(ctx, func() { _ = ln.Close() })()
	cmdline.Announce(ln)
	c, err := ln.Accept()
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return c, err
}

// cat leaves its goroutines to the exit of the process, since nothing can
// interrupt a read of standard input.
func cat(ctx context.Context, c duplex) error {
	interactive := host.IsTerminal(os.Stdin)
	sent, received := make(chan error, 1), make(chan error, 1)
	go func() {
		_, err := io.Copy(c, os.Stdin)
		if err == nil {
			err = c.CloseWrite()
		}
		sent <- err
	}()
	go func() {
		_, err := io.Copy(os.Stdout, c)
		if err == nil {
			err = os.Stdout.Close() // Its reader may need the EOF to finish our input.
		}
		received <- err
	}()

	for received != nil || sent != nil && !interactive {
		var err error
		select {
		case err = <-sent:
			sent = nil
		case err = <-received:
			received = nil
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
