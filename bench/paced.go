package main

import (
	"fmt"
	"os"
	"time"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

const (
	requestPeriod = 10 * time.Millisecond
	dialPeriod    = 150 * time.Millisecond
	otherFiles    = 15_000
	// spareFiles leaves the dials descriptors of their own.
	spareFiles = 256
)

var (
	coreShare = bench.Unit{
		Name: "cores", Paced: true,
		Value:  func(s bench.Sample, _ int) float64 { return float64(s.Usage.CPU) / float64(s.Elapsed) },
		Format: func(v float64) string { return fmt.Sprintf("%.2f%% core", 100*v) },
	}
	cpuTime = bench.Unit{
		Name: "cpu-ns", Paced: true,
		Value:  func(s bench.Sample, _ int) float64 { return float64(s.Usage.CPU) / float64(s.Ops) },
		Format: func(v float64) string { return bench.FormatTime(v) + " CPU" },
	}
)

func pacedWorkloads() []bench.Workload {
	return []bench.Workload{{
		Name: "paced", About: "100 requests a second",
		Size: 64, Unit: coreShare, Server: bench.Each(workload.Echo), Client: pacedRoundTrips,
	}, {
		Name: "connect-paced", About: "dial, 1 B round trip, close, every 150 ms",
		Size: 1, Unit: cpuTime, Server: bench.Each(workload.EchoOnce), Client: pacedConnects,
	}, {
		Name: "connect-paced-files", About: "connect-paced with 15,000 other files open",
		Size: 1, Unit: cpuTime, Server: bench.Each(workload.EchoOnce), Client: pacedConnectsBesideFiles,
	}}
}

func pacedRoundTrips(s *bench.Session) (bench.Sample, error) {
	c, err := s.Dial()
	if err != nil {
		return bench.Sample{}, err
	}
	return s.Time(pace(requestPeriod, workload.RoundTrip(c, s.Size)))
}

// pacedConnects pauses before each dial, and so also pays for whatever the
// transport tears down meanwhile.
func pacedConnects(s *bench.Session) (bench.Sample, error) {
	return s.Time(pace(dialPeriod, workload.Connect(s)))
}

func pacedConnectsBesideFiles(s *bench.Session) (bench.Sample, error) {
	files := make([]*os.File, otherFiles+spareFiles)
	for i := range files {
		var err error
		if files[i], err = os.Open(os.DevNull); err != nil {
			return bench.Sample{}, bench.Shortfall(fmt.Sprintf("%d more files must fit under 'ulimit -n' (%v)", len(files), err))
		}
		s.Hold(files[i])
	}
	for _, spare := range files[otherFiles:] {
		s.Release(spare)
	}
	return pacedConnects(s)
}

// pace returns a load that calls op at the end of each period.
func pace(period time.Duration, op bench.Op) bench.Load {
	return func(d time.Duration) (bench.Sample, error) {
		var times bench.Histogram
		start := time.Now()
		for next := period; next <= max(d, period); next += period {
			time.Sleep(next - time.Since(start))
			sent := time.Now()
			if err := op(); err != nil {
				return bench.Sample{}, err
			}
			times.Add(time.Since(sent))
		}
		return times.Sample(time.Since(start)), nil
	}
}
