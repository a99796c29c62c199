package main

import (
	"fmt"
	"net"
	"time"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

// allocations are counted for each pair of a Read and a Write, of which a round
// trip has one in each process.
var allocations = bench.Unit{
	Name: "allocs", NoRatio: true,
	Value:  func(s bench.Sample, _ int) float64 { return float64(s.Usage.Allocs) / float64(2*s.Ops) },
	Format: func(v float64) string { return fmt.Sprintf("%.2f allocs", v) },
}

func allocsWorkloads() []bench.Workload {
	return []bench.Workload{{
		Name: "allocs", About: "Read and Write with deadlines",
		Size: 64, Unit: allocations, Server: bench.Each(echoWithDeadlines), Client: timeWithDeadlines,
	}}
}

func renewDeadline(c net.Conn) error { return c.SetDeadline(time.Now().Add(bench.StallLimit)) }

func echoWithDeadlines(c net.Conn, size int) {
	buf := make([]byte, size)
	for renewDeadline(c) == nil && workload.Reply(c, buf) == nil {
	}
}

func timeWithDeadlines(s *bench.Session) (bench.Sample, error) {
	c, err := s.Dial()
	if err != nil {
		return bench.Sample{}, err
	}
	roundTrip := workload.RoundTrip(c, s.Size)
	return s.Time(bench.Repeat(func() error {
		if err := renewDeadline(c); err != nil {
			return err
		}
		return roundTrip()
	}))
}
