package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/check"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
)

var checkCommand = cmdline.Command{
	Name:     "check",
	Summary:  "test a fabric and print a verdict",
	Synopses: []string{"[flags]", "--listen ADDRESS", "[flags] ADDRESS"},
	Help: `Test checksummed transfers, half-close, deadlines and resets, and print a
verdict to paste into a bug report. With no address, the server is a second
process on this host, and verbs is tested on the first RDMA device or on --device.
To be sure that one provider is tested, list only that one.`,
	Run: runCheck,
}

func runCheck(ctx context.Context, flags *cmdline.Flags, args []string) error {
	p := cmdline.NewPair(flags)
	timeout := flags.Duration("timeout", 30*time.Second, "fail a step that takes longer than this `time`")
	size := flags.Size("size", 16<<20, "`bytes` in the largest transfer, such as 4096 or 1MiB")
	switch err := p.ParseArgs(args); {
	case err != nil:
		return err
	case *timeout <= 0:
		return cmdline.Usagef("--timeout must be positive, such as 30s")
	case *size < 1:
		return cmdline.Usagef("--size must be at least 1")
	}

	if p.Listen != "" {
		ln, err := (&fabricnet.ListenConfig{Config: p.Providers.Config()}).Listen(ctx, "tcp", p.Listen)
		if err != nil {
			return err
		}
		about := readSystem().text()
		return p.Serve(ctx, ln, func(ctx context.Context, c net.Conn) error {
			return check.Serve(ctx, c.(*fabricnet.Conn), about)
		})
	}

	here := readSystem()
	fmt.Print(here.text())
	fmt.Printf("%-16s %s\n\n", "providers", strings.Join(p.Providers.Effective().Providers, ","))
	c := checker{Pair: p, size: *size, timeout: *timeout}
	hasDevice := p.Address == "" && len(here.Ports) > 0
	err := c.checkBest(ctx)
	if err == nil && hasDevice {
		err = c.checkDevice(ctx)
	}
	if err != nil {
		fmt.Printf("\nFAIL: %v\n", err)
		return errors.New("failed")
	}

	fmt.Println()
	for _, info := range c.passed {
		fmt.Printf("PASS on %s\n", onDevice(info.Provider, info.Device))
		for _, skip := range info.Skipped {
			fmt.Printf("Not tested: %s: %s\n", skip.Provider, skip.Reason)
		}
	}
	if hasDevice && c.last().Device == "" {
		fmt.Println("Not tested: this host's RDMA device: list its provider, as in --providers verbs")
	}
	return nil
}

// A checker runs the steps on one provider after another.
type checker struct {
	*cmdline.Pair
	size    int
	timeout time.Duration
	passed  []fabricnet.Info
}

func (c *checker) last() fabricnet.Info { return c.passed[len(c.passed)-1] }

// checkBest runs the steps on the first listed provider that connects.
func (c *checker) checkBest(ctx context.Context) error {
	client := &check.Client{Config: c.Providers.Config(), Size: c.size, Timeout: c.timeout}
	client.Config.Logger = nil // It would warn of the reset that a step asks for.
	err := c.WithServer(ctx, func(address string) error {
		client.Address = address
		return runSteps(ctx, client, c.Address != "")
	})
	if err != nil {
		return err
	}
	info := client.Info()
	for i, skip := range info.Skipped {
		info.Skipped[i].Reason = cmp.Or(c.Unusable[skip.Provider], skip.Reason)
	}
	c.passed = append(c.passed, info)
	return nil
}

// checkDevice follows checkBest on a host with an RDMA device. It fails if that has passed
// over verbs, and tests the device if a provider ahead of it, such as shm, has come first.
func (c *checker) checkDevice(ctx context.Context) error {
	best := c.last()
	if best.Device != "" {
		return nil
	}
	for _, skip := range best.Skipped {
		if cmdline.OnVerbs(skip.Provider) {
			return fmt.Errorf("only %s was tested, and not this host's RDMA device: %s: %s", best.Provider, skip.Provider, skip.Reason)
		}
	}
	var later cmdline.ProviderList
	for _, name := range c.Providers.Effective().Providers[len(best.Skipped)+1:] {
		if cmdline.OnVerbs(name) {
			later = append(later, name)
		}
	}
	if len(later) == 0 {
		return nil
	}
	fmt.Println()
	c.Providers = &later
	return c.checkBest(ctx)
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
