// Bench is the full benchmark: the workloads of 'fabricnet bench', and those that
// only fabricnet's developers need. README.md says how to run it and add to it.
package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

const defaultIdleConns = 3000

// workloads returns every workload, in the order of the report.
func workloads(idleConns int) []bench.Workload {
	all := slices.Concat(
		withFloor(workload.All()),
		httpWorkloads(),
		yamuxWorkloads(),
		grpcWorkloads(),
		openLoopWorkloads(),
		allocsWorkloads(),
		pacedWorkloads(),
		procsWorkloads(),
		busyWorkloads(),
		besideWorkloads(),
		bulkWorkloads(),
		idleWorkloads(idleConns),
	)
	inSweep := func(w bench.Workload) bool { return w.Sweep != "" }
	standard := slices.DeleteFunc(slices.Clone(all), inSweep)
	return append(standard, slices.DeleteFunc(all, func(w bench.Workload) bool { return !inSweep(w) })...)
}

func main() { cmdline.Main("bench", run) }

func run(ctx context.Context, args []string) error {
	// Some workloads run this program again, with one of these as its first argument.
	children := map[string]func(context.Context, []string) error{
		floorChild:      runPingPong,
		busyChild:       keepHostBusy,
		idleServerChild: runIdleServer,
		idleClientChild: runIdleClient,
	}
	if len(args) > 0 && children[args[0]] != nil {
		return children[args[0]](ctx, args[1:])
	}

	idleConns := defaultIdleConns
	flags := cmdline.NewFlags(cmdline.Command{
		Synopses: []string{"[flags]", "--listen ADDRESS", "[flags] ADDRESS"},
		Help: `Run the workloads of 'fabricnet bench' and the developers' own, in the same way.
The default run takes several minutes, and --sweep makes it three times as long.

` + bench.Describe(workloads(idleConns)),
	}, "bench")
	usage := "`number` of connections that the idle workload opens (default " + strconv.Itoa(idleConns) + ")"
	flags.Func("idle-conns", usage, func(s string) (err error) {
		if idleConns, err = strconv.Atoi(s); err != nil || idleConns < 1 {
			return errors.New("want a number of at least 1")
		}
		return nil
	})
	plot := flags.String("load-svg", "", "plot net/http's latency and CPU time against load in this `file`")
	return bench.Run(ctx, flags, args, func() []bench.Workload { return workloads(idleConns) }, func(r *bench.Report) error {
		if *plot == "" {
			return nil
		}
		svg, err := plotLoad(r)
		if err != nil {
			return err
		}
		return os.WriteFile(*plot, []byte(svg), 0o666)
	})
}
