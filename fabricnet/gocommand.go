package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"

	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/fabricnet/internal/overlay"
)

var goCommand = cmdline.Command{
	Name:     "go",
	Summary:  "build, install, run or test any Go program onto the fabric",
	Synopses: []string{"build|install|run|test [the go command's arguments]"},
	Help: `Run the go command so that package net's own TCP dials and listens use fabricnet.
No file of the program changes. It then obeys the library's variables, such as
FABRICNET_PROVIDERS, serves the debug page on the address in FABRICNET_DEBUG, and
logs to standard error from the level in FABRICNET_LOG.`,
	Run: runGo,
}

func runGo(ctx context.Context, flags *cmdline.Flags, args []string) error {
	if len(args) == 0 || !slices.Contains([]string{"build", "install", "run", "test"}, args[0]) {
		if _, err := flags.ParseArgs(args[:min(len(args), 1)], 1); err != nil {
			return err
		}
		return cmdline.Usagef("choose build, install, run or test, and leave all else to the go command itself")
	}
	err := overlay.Run(ctx, args[0], args[1:])
	if exit, ok := errors.AsType[*exec.ExitError](err); ok { // The go command has said why.
		os.Exit(max(exit.ExitCode(), 1))
	}
	return err
}
