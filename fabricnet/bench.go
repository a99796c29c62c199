package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/fabricnet/internal/host"
)

var benchCommand = cmdline.Command{
	Name:     "bench",
	Summary:  "measure a fabric against package net's TCP",
	Synopses: []string{"[flags]", "--listen ADDRESS", "[flags] ADDRESS"},
	Help: `Run each workload on fabricnet and on package net's TCP in turn, and print
medians, means and the ratio by total time. With no address, the server is a
second process on loopback, or for verbs on an RDMA device. The default run takes
several minutes, and --sweep makes it three times as long.

Workloads:
` + bench.Describe(),
	Run: runBench,
}

// floorCommand is what bench runs in a network namespace.
var floorCommand = cmdline.Command{
	Name: "bench-floor",
	Run:  func(ctx context.Context, _ *cmdline.Flags, args []string) error { return bench.PingPong(ctx, args) },
}

// busyCommand is the other process of the busy-host workload.
var busyCommand = cmdline.Command{
	Name: "bench-busy",
	Run: func(ctx context.Context, flags *cmdline.Flags, args []string) error {
		if _, err := flags.ParseArgs(args, 0); err != nil {
			return err
		}
		return bench.KeepBusy(ctx, os.Stdin, os.Stdout)
	},
}

func busyProcess(ctx context.Context) *exec.Cmd { return cmdline.Self(ctx, busyCommand.Name) }

// freshCommand is either end of the idle workload.
var freshCommand = cmdline.Command{
	Name: "bench-fresh",
	Run: func(ctx context.Context, flags *cmdline.Flags, args []string) error {
		providers := flags.Providers()
		if _, err := flags.ParseArgs(args, 0); err != nil {
			return err
		}
		return bench.RunFresh(ctx, providers.Config(), os.Stdin, os.Stdout)
	},
}

func freshProcess(providers *cmdline.ProviderList) bench.FreshCommand {
	args := []string{freshCommand.Name}
	if len(*providers) > 0 {
		args = append(args, "--providers", providers.String())
	}
	return func(ctx context.Context) *exec.Cmd { return cmdline.Self(ctx, args...) }
}

func runBench(ctx context.Context, flags *cmdline.Flags, args []string) (err error) {
	o := bench.Options{Match: regexp.MustCompile(""), Busy: busyProcess}
	p := cmdline.NewPair(flags)
	flags.Func("run", "run only the workloads whose names match this `regexp`", func(s string) (err error) {
		o.Match, err = regexp.Compile(s)
		return err
	})
	flags.IntVar(&o.Repeats, "repeats", 5, "`number` of trials of each workload")
	flags.DurationVar(&o.Duration, "duration", 500*time.Millisecond, "`time` of each trial, after a fifth as much to warm up")
	flags.BoolVar(&o.Sweep, "sweep", false, "add a range of sizes, and of numbers of connections and clients")
	flags.BoolVar(&o.Unix, "unix", false, "compare with Unix sockets too, as is always done for shm")
	flags.BoolVar(&o.Alone, "alone", false, "compare with nothing, so that a profile shows fabricnet only")
	flags.IntVar(&o.IdleConns, "idle-conns", 3000, "`number` of connections that the idle workload opens")
	counts := flags.Bool("counts", false, "show messages, completions, libfabric calls, wake-ups and copies")
	asJSON := flags.Bool("json", false, "print JSON")
	svg := flags.String("svg", "", "plot the ratio by total time against message size in this `file`; implies --sweep")
	profile := flags.String("cpuprofile", "", "write `PREFIX`.client.pprof and PREFIX.server.pprof")
	if err := p.ParseArgs(args, "cpuprofile"); err != nil {
		return err
	}
	o.Config, o.Sweep = p.Providers.Config(), o.Sweep || *svg != ""
	o.Fresh = freshProcess(p.Providers)
	if err := checkBench(&o, *svg != ""); err != nil {
		return err
	}

	var serverArgs []string
	if *profile != "" {
		side := "client"
		if p.Listen != "" {
			side = "server"
		}
		stop, startErr := startProfile(*profile + "." + side + ".pprof")
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, stop()) }()
		serverArgs = []string{"--cpuprofile", *profile}
	}
	if p.Listen != "" {
		ln, err := new(net.ListenConfig).Listen(ctx, "tcp", p.Listen)
		if err != nil {
			return err
		}
		return p.Serve(ctx, ln, (&bench.Server{Config: o.Config, Busy: busyProcess, Fresh: o.Fresh}).Serve)
	}

	if p.Address == "" {
		o.Floor = func(ctx context.Context, args ...string) *exec.Cmd {
			return cmdline.Self(ctx, append([]string{floorCommand.Name}, args...)...)
		}
	}
	return p.WithServer(ctx, func(address string) error {
		o.Unusable = p.Unusable
		report, err := measure(ctx, address, o)
		switch {
		case report == nil || len(report.Results) == 0:
			return err
		case *asJSON:
			err = errors.Join(err, cmdline.OutputJSON(report))
		default:
			err = errors.Join(err, cmdline.Output(report.Table(*counts)))
		}
		if err == nil && *svg != "" {
			err = os.WriteFile(*svg, []byte(report.SVG()), 0o666)
		}
		return err
	}, serverArgs...)
}

func checkBench(o *bench.Options, plot bool) error {
	sized := func(name string) bool {
		return strings.HasPrefix(name, "sweep/roundtrip/") || strings.HasPrefix(name, "sweep/stream/")
	}
	switch names := o.Workloads(); {
	case o.Repeats < 1:
		return cmdline.Usagef("--repeats must be at least 1")
	case o.Duration <= 0:
		return cmdline.Usagef("--duration must be positive, such as 500ms")
	case o.IdleConns < 1:
		return cmdline.Usagef("--idle-conns must be at least 1")
	case o.Alone && (o.Unix || plot):
		return cmdline.Usagef("--alone leaves nothing to compare with: drop it, or --unix and --svg")
	case len(names) == 0:
		return cmdline.Usagef("--run %q matches no workload", o.Match)
	case plot && !slices.ContainsFunc(names, sized):
		return cmdline.Usagef("--run %q leaves --svg nothing to plot: match sweep/roundtrip or sweep/stream", o.Match)
	}
	return nil
}

// measure is bench.Run with a line of progress on a terminal.
func measure(ctx context.Context, address string, o bench.Options) (*bench.Report, error) {
	if host.IsTerminal(os.Stderr) {
		const clearLine = "\r\x1b[K"
		o.Progress = func(done, total int, what string) {
			fmt.Fprintf(os.Stderr, "%s%3d%% %s", clearLine, 100*done/total, what)
		}
		defer fmt.Fprint(os.Stderr, clearLine)
	}
	report, err := bench.Run(ctx, address, o)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return report, err
}

func startProfile(path string) (stop func() error, err error) {
	f, err := os.Create(path)
	if err != nil {
		return nil, fmt.Errorf("--cpuprofile: %w", err)
	}
	if err := pprof.StartCPUProfile(f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return f.Close()
	}, nil
}
