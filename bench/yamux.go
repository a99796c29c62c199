package main

import (
	"io"
	"net"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

const yamuxStreams = 32

func yamuxWorkloads() []bench.Workload {
	return []bench.Workload{{
		Name: "yamux", About: "yamux, 32 streams, 1 KiB each way",
		Size: 1 << 10, Unit: bench.Rate, Server: bench.Each(echoStreams), Client: timeStreams,
	}}
}

func timeStreams(s *bench.Session) (bench.Sample, error) {
	c, err := s.Dial()
	if err != nil {
		return bench.Sample{}, err
	}
	mux, err := yamux.Client(c, yamuxConfig()) // The multiplexer ends when c is closed.
	if err != nil {
		return bench.Sample{}, err
	}
	ops := make([]bench.Op, yamuxStreams)
	for i := range ops {
		stream, err := mux.Open()
		if err != nil {
			return bench.Sample{}, err
		}
		ops[i] = workload.RoundTrip(stream, s.Size)
	}
	return s.Time(bench.Repeat(ops...))
}

func echoStreams(c net.Conn, size int) {
	mux, err := yamux.Server(c, yamuxConfig())
	if err != nil {
		return
	}
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer mux.Close()
	for {
		stream, err := mux.Accept()
		if err != nil {
			return
		}
		handlers.Go(func() {
			defer stream.Close()
			workload.Echo(stream, size)
		})
	}
}

func yamuxConfig() *yamux.Config {
	cfg := yamux.DefaultConfig()
	cfg.LogOutput = io.Discard
	return cfg
}
