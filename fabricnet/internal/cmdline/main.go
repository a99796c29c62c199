// Package cmdline holds what the fabricnet command shares with the full benchmark
// in bench/: flags, exit statuses, and the second process that serves a client.
package cmdline

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

// A Command is a program, or one of its subcommands.
type Command struct {
	Name     string
	Summary  string
	Synopses []string
	Help     string
	Run      func(ctx context.Context, flags *Flags, args []string) error
}

// Main calls run with the program's arguments and a context that a signal ends.
// If run fails, Main exits with status 1, or 2 for a mistake in the command line.
func Main(program string, run func(ctx context.Context, args []string) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	log.SetFlags(0)
	log.SetPrefix(program + ": ")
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

// Output writes text to standard output.
func Output(text string) error {
	_, err := os.Stdout.WriteString(text)
	return err
}

// OutputJSON writes v to standard output, indented.
func OutputJSON(v any) error {
	enc := json.NewEncoder(os.Stdout)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}
