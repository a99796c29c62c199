// Fabricnet inspects, tests, measures and carries traffic over the fabrics
// that package fabricnet reaches.
//
// Usage:
//
//	fabricnet go build ...       build any Go program onto the fabric; also install, run and test
//	fabricnet info [address]     show providers and devices, and why any is unusable
//	fabricnet check [address]    test a fabric and print a verdict
//	fabricnet bench [address]    measure a fabric against package net's TCP
//	fabricnet cat address        copy standard input and output over a fabric
//	fabricnet forward ...        proxy TCP to a fabric, or a fabric to TCP
//
// Each command takes --help. The exit status is 0 on success, 1 on failure
// and 2 for a mistake in the command line.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
)

var commands = []cmdline.Command{goCommand, infoCommand, checkCommand, benchCommand, catCommand, forwardCommand}

func main() { cmdline.Main("fabricnet", run) }

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		fmt.Fprintln(os.Stderr, overview())
		return cmdline.Usagef("missing command")
	}
	switch args[0] {
	case "help", "-h", "-help", "--help":
		if len(args) == 1 {
			return cmdline.Output(overview())
		}
		args = []string{args[1], "--help"}
	case "version", "-version", "--version":
		return cmdline.Output(version() + "\n")
	}
	for _, c := range commands {
		if c.Name == args[0] {
			log.SetPrefix("fabricnet " + c.Name + ": ")
			return c.Run(ctx, cmdline.NewFlags(c, "fabricnet", c.Name), args[1:])
		}
	}
	return cmdline.Usagef("unknown command %q", args[0])
}

func overview() string {
	var b strings.Builder
	b.WriteString("Usage: fabricnet COMMAND [flags] [arguments]\n\nCommands:\n")
	for _, c := range commands {
		fmt.Fprintf(&b, "  %-9s%s\n", c.Name, c.Summary)
	}
	b.WriteString("\nEach command takes --help. 'fabricnet --version' prints the version.\n")
	return b.String()
}

func version() string {
	v := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		v = info.Main.Version
	}
	return fmt.Sprintf("fabricnet %s %s %s/%s", v, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
