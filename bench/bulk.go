package main

import (
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

const (
	bulkStreams = 16
	bulkSize    = 1 << 20
)

// The first byte on a connection says what the connection is for.
const (
	wantEcho = iota
	wantSink
)

// bulkFigures is the Detail of a sample, and of the figures of a transport.
type bulkFigures struct {
	Rate float64 `json:"bulk_bytes_per_second,omitzero"`
}

func bulkWorkloads() []bench.Workload {
	return []bench.Workload{{
		Name: "beside-bulk", About: "64 B round trip beside 16 streams of 1 MiB writes",
		Size: 64, Unit: bench.Latency, Server: bench.Each(echoOrSink), Client: besideBulk,
		Summarize: func(samples []bench.Sample) any {
			return bulkFigures{bench.MedianOf(samples, func(s bench.Sample) float64 { return s.Detail.(bulkFigures).Rate })}
		},
		Note: bulkNote,
	}}
}

func bulkNote(r bench.Result) string {
	rate := func(f *bench.Figures) string { return bench.Bandwidth.Format(f.Detail.(bulkFigures).Rate) }
	note := fmt.Sprintf("The streams of %s moved %s", r.Name, rate(r.Fabricnet))
	if r.Net != nil {
		note += fmt.Sprintf(", and %s on net", rate(r.Net))
	}
	return note + ". Its costs include theirs.\n"
}

// echoOrSink serves both from one listener, since only connections to the same
// listener can share an endpoint.
func echoOrSink(c net.Conn, size int) {
	var want [1]byte
	if _, err := io.ReadFull(c, want[:]); err != nil {
		return
	}
	if want[0] == wantSink {
		workload.Sink(c, bulkSize)
	} else {
		workload.Echo(c, size)
	}
}

// besideBulk makes round trips on one connection, while others stream to the
// same listener. The streams run until the session closes them, because a
// pause would let in many quick round trips and spoil the median.
func besideBulk(s *bench.Session) (bench.Sample, error) {
	// Every dial comes first, so that none has to compete with the streams.
	c, err := dialFor(s, wantEcho)
	if err != nil {
		return bench.Sample{}, err
	}
	trips := bench.Repeat(workload.RoundTrip(c, s.Size))
	streams := make([]net.Conn, bulkStreams)
	for i := range streams {
		if streams[i], err = dialFor(s, wantSink); err != nil {
			return bench.Sample{}, err
		}
	}

	var written atomic.Int64
	var started sync.WaitGroup
	started.Add(len(streams))
	ended := make(chan error, len(streams))
	buf := workload.Payload(bulkSize)
	for _, c := range streams {
		go func() {
			_, err := c.Write(buf)
			started.Done()
			for err == nil {
				written.Add(bulkSize)
				_, err = c.Write(buf)
			}
			ended <- err
		}()
	}
	started.Wait()

	return s.Time(func(d time.Duration) (bench.Sample, error) {
		before := written.Load()
		sample, err := trips(d)
		sample.Detail = bulkFigures{float64(written.Load()-before) / max(sample.Elapsed, 1).Seconds()}
		if err == nil && len(ended) > 0 {
			err = fmt.Errorf("a stream ended early: %w", <-ended)
		}
		return sample, err
	})
}

func dialFor(s *bench.Session, want byte) (net.Conn, error) {
	c, err := s.Dial()
	if err == nil {
		_, err = c.Write([]byte{want})
	}
	return c, err
}
