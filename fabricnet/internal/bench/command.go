package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/fabricnet/internal/host"
)

// options holds the flags of a benchmark.
type options struct {
	match                            *regexp.Regexp
	repeats                          int
	duration                         time.Duration
	sweep, unix, alone, counts, json bool
	svg, profile                     string
}

func defineOptions(flags *cmdline.Flags) *options {
	o := &options{match: regexp.MustCompile("")}
	flags.Func("run", "run only the workloads whose names match this `regexp`", func(s string) (err error) {
		o.match, err = regexp.Compile(s)
		return err
	})
	flags.IntVar(&o.repeats, "repeats", 5, "`number` of trials of each workload")
	flags.DurationVar(&o.duration, "duration", 500*time.Millisecond, "`time` of each trial, after a fifth as much to warm up")
	flags.BoolVar(&o.sweep, "sweep", false, "add a range of sizes, and of numbers of connections and clients")
	flags.BoolVar(&o.unix, "unix", false, "compare with Unix sockets too, as is always done for shm")
	flags.BoolVar(&o.alone, "alone", false, "compare with nothing, so that a profile shows fabricnet only")
	flags.BoolVar(&o.counts, "counts", false, "show messages, completions, libfabric calls, wake-ups and copies")
	flags.BoolVar(&o.json, "json", false, "print JSON")
	flags.StringVar(&o.svg, "svg", "", "plot the ratio by total time against message size in this `file`; implies --sweep")
	flags.StringVar(&o.profile, "cpuprofile", "", "write `PREFIX`.client.pprof and PREFIX.server.pprof")
	return o
}

// choose checks the flags, and returns the workloads that they select.
func (o *options) choose(all []Workload) ([]Workload, error) {
	plot := o.svg != ""
	chosen := slices.DeleteFunc(slices.Clone(all), func(w Workload) bool {
		return !o.match.MatchString(w.Name) || w.Sweep != "" && !o.sweep && !plot
	})
	switch {
	case o.repeats < 1:
		return nil, cmdline.Usagef("--repeats must be at least 1")
	case o.duration <= 0:
		return nil, cmdline.Usagef("--duration must be positive, such as 500ms")
	case o.alone && (o.unix || plot):
		return nil, cmdline.Usagef("--alone leaves nothing to compare with: drop it, or --unix and --svg")
	case len(chosen) == 0:
		return nil, cmdline.Usagef("--run %q matches no workload", o.match)
	case plot && !slices.ContainsFunc(chosen, Workload.plotted):
		return nil, cmdline.Usagef("--run %q leaves --svg nothing to plot: match sweep/roundtrip or sweep/stream", o.match)
	}
	return chosen, nil
}

// Run is a benchmark's whole command, as a client or as a server. Run calls
// workloads after parsing args, so that the list may depend on the caller's own flags.
// A client that has succeeded ends with finish, which may be nil.
func Run(ctx context.Context, flags *cmdline.Flags, args []string, workloads func() []Workload, finish func(*Report) error) (err error) {
	p, o := cmdline.NewPair(flags), defineOptions(flags)
	if err := p.ParseArgs(args, "cpuprofile"); err != nil {
		return err
	}
	all := workloads()
	chosen, err := o.choose(all)
	if err != nil {
		return err
	}

	var serverArgs []string
	if o.profile != "" {
		side := "client"
		if p.Listen != "" {
			side = "server"
		}
		stop, startErr := startProfile(o.profile + "." + side + ".pprof")
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, stop()) }()
		serverArgs = []string{"--cpuprofile", o.profile}
	}
	if p.Listen != "" {
		ln, err := new(net.ListenConfig).Listen(ctx, "tcp", p.Listen)
		if err != nil {
			return err
		}
		return p.Serve(ctx, ln, (&Server{Config: p.Providers.Config(), Workloads: all}).Serve)
	}

	r := &runner{
		Client:  Client{Config: p.Providers.Config(), Duration: o.duration},
		repeats: o.repeats, unix: o.unix, alone: o.alone,
		ownServer: p.Address == "", unusable: p.Unusable, progress: io.Discard,
	}
	if host.IsTerminal(os.Stderr) {
		r.progress = os.Stderr
	}
	return p.WithServer(ctx, func(address string) error {
		err := r.run(ctx, address, chosen)
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		switch {
		case len(r.report.Results) == 0:
			return err
		case o.json:
			err = errors.Join(err, cmdline.OutputJSON(&r.report))
		default:
			err = errors.Join(err, cmdline.Output(r.report.Table(o.counts)))
		}
		if err == nil && o.svg != "" {
			err = os.WriteFile(o.svg, []byte(r.report.SVG()), 0o666)
		}
		if err == nil && finish != nil {
			err = finish(&r.report)
		}
		return err
	}, serverArgs...)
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
