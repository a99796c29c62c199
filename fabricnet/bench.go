package main

import (
	"context"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

var benchCommand = cmdline.Command{
	Name:     "bench",
	Summary:  "measure a fabric against package net's TCP",
	Synopses: []string{"[flags]", "--listen ADDRESS", "[flags] ADDRESS"},
	Help: `Run each workload on fabricnet and on package net's TCP in turn, and print
medians, means and the ratio by total time. With no address, the server is a
second process on loopback, or for verbs on an RDMA device. The default run takes
over a minute, and --sweep makes it about five times as long.

` + bench.Describe(workload.All()),
	Run: func(ctx context.Context, flags *cmdline.Flags, args []string) error {
		return bench.Run(ctx, flags, args, workload.All, nil)
	},
}
