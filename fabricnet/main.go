// Fabricnet inspects, tests, measures and carries traffic over the fabrics
// that package fabricnet reaches.
//
// Usage:
//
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
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
)

// A command is one subcommand.
type command struct {
	name     string
	summary  string // empty for those that only fabricnet itself runs
	synopses []string
	help     string
	run      func(ctx context.Context, flags *flagSet, args []string) error
}

var commands = []command{infoCommand, checkCommand, benchCommand, catCommand, forwardCommand, floorCommand, busyCommand, freshCommand}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	log.SetFlags(0)
	log.SetPrefix("fabricnet: ")
	slog.SetLogLoggerLevel(slog.LevelWarn) // Only the library knows why it refused a client or fell back.

	err := run(ctx, os.Args[1:])
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return
	}
	if _, ok := errors.AsType[usageError](err); ok {
		log.Printf("%v\nRun '%s --help' for usage.", err, strings.TrimSuffix(log.Prefix(), ": "))
		os.Exit(2)
	}
	log.Fatal(err)
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		fmt.Fprintln(os.Stderr, overview())
		return usagef("missing command")
	}
	switch args[0] {
	case "help", "-h", "-help", "--help":
		if len(args) == 1 {
			return output(overview())
		}
		args = []string{args[1], "--help"}
	case "version", "-version", "--version":
		return output(version() + "\n")
	}
	for _, c := range commands {
		if c.name == args[0] {
			log.SetPrefix("fabricnet " + c.name + ": ")
			return c.run(ctx, newFlagSet(c), args[1:])
		}
	}
	return usagef("unknown command %q", args[0])
}

func overview() string {
	var b strings.Builder
	b.WriteString("Usage: fabricnet COMMAND [flags] [arguments]\n\nCommands:\n")
	for _, c := range commands {
		if c.summary != "" {
			fmt.Fprintf(&b, "  %-9s%s\n", c.name, c.summary)
		}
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

func output(text string) error {
	_, err := os.Stdout.WriteString(text)
	return err
}

func outputJSON(v any) error {
	enc := json.NewEncoder(os.Stdout)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}
