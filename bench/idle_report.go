package main

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

// footprints is the Detail of an idle trial, with the share of one connection at each end.
type footprints struct {
	Client footprint `json:"client"`
	Server footprint `json:"server"`
}

// memory judges a connection by its dearer end.
var memory = bench.Unit{
	Name: "B",
	Value: func(s bench.Sample, _ int) float64 {
		both := s.Detail.(*footprints)
		return max(both.Client.bytes(), both.Server.bytes())
	},
	Format: func(v float64) string { return bench.ThreeDigits(v/1024) + " KiB" },
}

// idleFigures is what the idle workload adds to the figures of a transport.
type idleFigures struct {
	Idle idleCost `json:"idle"`
}

type idleCost struct {
	Connections int     `json:"connections"`
	SetUp       float64 `json:"setup_ns"` // is the time to open all, one after another
	footprints
}

func summarizeIdle(samples []bench.Sample) any {
	medians := func(end func(*footprints) footprint) footprint {
		of := func(s bench.Sample) footprint { return end(s.Detail.(*footprints)) }
		return footprint{
			Go:          bench.MedianOf(samples, func(s bench.Sample) float64 { return of(s).Go }),
			Outside:     bench.MedianOf(samples, func(s bench.Sample) float64 { return of(s).Outside }),
			Descriptors: bench.MedianOf(samples, func(s bench.Sample) float64 { return of(s).Descriptors }),
		}
	}
	return idleFigures{idleCost{
		Connections: samples[0].Ops,
		SetUp:       bench.MedianOf(samples, func(s bench.Sample) float64 { return float64(s.Elapsed) }),
		footprints: footprints{
			Client: medians(func(both *footprints) footprint { return both.Client }),
			Server: medians(func(both *footprints) footprint { return both.Server }),
		},
	}}
}

// idleTable is a table of its own, since few of the usual columns apply.
func idleTable(r bench.Result) string {
	var b strings.Builder
	tw := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintf(tw, "%s\tend\tmemory\tin Go\toutside Go\tdescriptors\tconnections\tset-up\n", r.Name)
	rows := func(via bench.Transport, f *bench.Figures) {
		if f == nil {
			return
		}
		cost := f.Detail.(idleFigures).Idle
		row := func(name string, end footprint) {
			fmt.Fprintf(tw, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\n", via, name,
				memory.Format(end.bytes()), memory.Format(end.Go), memory.Format(end.Outside),
				bench.FormatCount(end.Descriptors), cost.Connections, bench.FormatTime(cost.SetUp))
		}
		row("client", cost.Client)
		row("server", cost.Server)
	}
	rows(bench.ViaFabric, r.Fabricnet)
	rows(bench.ViaTCP, r.Net)
	rows(bench.ViaUnix, r.Unix)
	_ = tw.Flush() // A Builder does not fail.
	return "\n" + b.String() + "\nMemory and descriptors are for each connection, and leave out the kernel's memory. set-up is for all.\n"
}
