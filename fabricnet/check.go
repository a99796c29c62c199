package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/check"
)

var checkCommand = command{
	name:     "check",
	summary:  "test a fabric and print a verdict",
	synopses: []string{"[flags]", "--listen ADDRESS", "[flags] ADDRESS"},
	help: `Test checksummed transfers, half-close, deadlines and resets, and print a
verdict to paste into a bug report. With no address, the server is a second
process on this host, and verbs is tested on the first RDMA device or on --device.
To be sure that one provider is tested, list only that one.`,
	run: runCheck,
}

func runCheck(ctx context.Context, flags *flagSet, args []string) error {
	p := newPair(flags)
	timeout := flags.Duration("timeout", 30*time.Second, "fail a step that takes longer than this `time`")
	size := flags.size("size", 16<<20, "`bytes` in the largest transfer, such as 4096 or 1MiB")
	switch err := p.parse(args); {
	case err != nil:
		return err
	case *timeout <= 0:
		return usagef("--timeout must be positive, such as 30s")
	case *size < 1:
		return usagef("--size must be at least 1")
	}

	if p.listen != "" {
		ln, err := (&fabricnet.ListenConfig{Config: p.providers.config()}).Listen(ctx, "tcp", p.listen)
		if err != nil {
			return err
		}
		about := readSystem().text()
		return p.serve(ctx, ln, func(ctx context.Context, c net.Conn) error {
			return check.Serve(ctx, c.(*fabricnet.Conn), about)
		})
	}

	here := readSystem()
	fmt.Print(here.text())
	fmt.Printf("%-16s %s\n\n", "providers", strings.Join(p.providers.effective(), ","))
	client := &check.Client{Config: p.providers.config(), Size: *size, Timeout: *timeout}
	client.Config.Logger = nil // It would warn of the reset that a step asks for.
	err := p.withServer(ctx, func(address string) error {
		client.Address = address
		return runSteps(ctx, client, p.address != "")
	})
	info := client.Info()
	info.Skipped = p.skipped(info)
	if err == nil && p.address == "" && len(here.Ports) > 0 {
		err = untestedDevice(info)
	}
	if err != nil {
		fmt.Printf("\nFAIL: %v\n", err)
		return errors.New("failed")
	}

	fmt.Printf("\nPASS on %s\n", onDevice(info.Provider, info.Device))
	for _, skip := range info.Skipped {
		fmt.Printf("Not tested: %s: %s\n", skip.Provider, skip.Reason)
	}
	return nil
}

// untestedDevice returns an error if a check on a host with an RDMA device has passed over verbs.
func untestedDevice(info fabricnet.Info) error {
	for _, skip := range info.Skipped {
		if onVerbs(skip.Provider) && info.Device == "" {
			return fmt.Errorf("only %s was tested, and not this host's RDMA device: %s: %s", info.Provider, skip.Provider, skip.Reason)
		}
	}
	return nil
}

// runSteps prints each outcome as it comes, so that even a crash leaves a report.
func runSteps(ctx context.Context, client *check.Client, remote bool) error {
	about, err := client.Connect(ctx)
	if err != nil {
		return err
	}
	info := client.Info()
	on := onDevice(info.Provider, info.Device)
	fmt.Printf("connected to %s on %s\n", client.Address, on)
	if remote {
		for line := range strings.Lines(about) {
			fmt.Print("  ", line)
		}
	}
	fmt.Println()

	failed := 0
	for _, step := range check.Steps {
		start := time.Now()
		err := client.Run(ctx, step)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			failed++
			fmt.Printf("FAIL  %s: %v\n", step.Name, err)
		default:
			fmt.Printf("ok    %-42s %v\n", step.Name, time.Since(start).Round(time.Millisecond))
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d steps failed on %s", failed, len(check.Steps), on)
	}
	return nil
}
