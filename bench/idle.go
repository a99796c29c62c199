package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
)

const (
	idleServerChild = "idle-server"
	idleClientChild = "idle-client"
)

// idleWorkloads has each trial run holdWorkload between two fresh processes. In the
// usual two, pools and malloc would reuse what earlier trials freed, and connections
// would seem free.
func idleWorkloads(conns int) []bench.Workload {
	if runtime.GOOS != "linux" {
		return nil
	}
	w := holdWorkload(conns)
	var fresh freshServer
	w.SetUp, w.Answer = fresh.start, func() (any, error) { return fresh.port, nil }
	w.Client = func(s *bench.Session) (bench.Sample, error) { return runFreshClient(s, conns) }
	return []bench.Workload{w}
}

// A freshServer is the child that serves the current trial. A server has one trial at a time.
type freshServer struct{ port string }

func (f *freshServer) start(ctx context.Context, end bench.End) (undo func() error, err error) {
	if !end.Server {
		return nothingToUndo, nil
	}
	f.port, undo, err = startFresh(ctx, idleServerChild, idleJob{Providers: end.Config.Providers, Address: net.JoinHostPort(end.Host, "0")})
	return undo, err
}

// An idleJob is the argument of either fresh process.
type idleJob struct {
	Providers cmdline.ProviderList
	Address   string // is that of the fresh server's control port

	// Only the client uses these.
	Provider  string
	Transport bench.Transport
	Conns     int
	Duration  time.Duration
}

// An idleOutcome is the line that the fresh client prints.
type idleOutcome struct {
	Sample    bench.Sample
	Shortfall bench.Shortfall
	Error     string
}

func startFresh(ctx context.Context, child string, job idleJob) (line string, stop func() error, err error) {
	arg, err := json.Marshal(job)
	if err == nil {
		line, stop, err = cmdline.StartChild(ctx, cmdline.Self(context.WithoutCancel(ctx), child, string(arg)))
	}
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", child, err)
	}
	return line, stop, nil
}

func parseJob(args []string) (job idleJob, config fabricnet.Config, err error) {
	if len(args) != 1 || json.Unmarshal([]byte(args[0]), &job) != nil {
		return job, config, cmdline.Usagef("only the idle workload starts this process")
	}
	return job, job.Providers.Config(), nil
}

func runFreshClient(s *bench.Session, conns int) (bench.Sample, error) {
	var port string
	if err := s.Ask(&port); err != nil {
		return bench.Sample{}, err
	}
	line, stop, err := startFresh(s.Context, idleClientChild, idleJob{
		Providers: s.Config.Providers, Address: net.JoinHostPort(s.Host, port),
		Provider: s.Provider, Transport: s.Transport, Conns: conns, Duration: s.Duration,
	})
	if err != nil {
		return bench.Sample{}, err
	}
	outcome := idleOutcome{Sample: bench.Sample{Detail: new(footprints)}}
	switch err := errors.Join(json.Unmarshal([]byte(line), &outcome), stop()); {
	case err != nil:
		return bench.Sample{}, fmt.Errorf("%s: %w", idleClientChild, err)
	case outcome.Shortfall != "":
		return bench.Sample{}, outcome.Shortfall
	case outcome.Error != "":
		return bench.Sample{}, errors.New(outcome.Error)
	}
	return outcome.Sample, nil
}

// runIdleClient runs one trial, and prints its outcome.
func runIdleClient(ctx context.Context, args []string) error {
	job, config, err := parseJob(args)
	if err != nil {
		return err
	}
	ctx = cmdline.UntilParentEnds(ctx)
	client := bench.Client{Config: config, Duration: job.Duration, Provider: job.Provider}
	if err := client.Connect(ctx, job.Address); err != nil {
		return err
	}
	defer client.Close()
	var outcome idleOutcome
	outcome.Sample, err = client.Trial(ctx, holdWorkload(job.Conns), job.Transport)
	if err != nil && !errors.As(err, &outcome.Shortfall) {
		outcome.Error = err.Error()
	}
	return json.NewEncoder(os.Stdout).Encode(outcome)
}

// runIdleServer prints its control port, and serves one client.
func runIdleServer(ctx context.Context, args []string) error {
	job, config, err := parseJob(args)
	if err != nil {
		return err
	}
	ctx = cmdline.UntilParentEnds(ctx)
	ln, err := new(net.ListenConfig).Listen(ctx, "tcp", job.Address)
	if err != nil {
		return err
	}
	defer ln.Close()
	defer context.AfterFunc(ctx, func() { _ = ln.Close() })()
	if err := cmdline.Output(strconv.Itoa(ln.Addr().(*net.TCPAddr).Port) + "\n"); err != nil {
		return err
	}
	c, err := ln.Accept()
	if err != nil {
		return err
	}
	return (&bench.Server{Config: config, Workloads: []bench.Workload{holdWorkload(0)}}).Serve(ctx, c)
}
