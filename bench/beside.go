package main

import (
	"context"
	"errors"
	"time"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

const (
	tickPeriod     = 200 * time.Microsecond
	idleNeighbours = 16
)

// besideWorkloads make round trips in processes that also wait for something else.
func besideWorkloads() []bench.Workload {
	return []bench.Workload{
		roundTripsWith("ticker", "64 B round trip, a goroutine wakes every 200 µs", startTicker),
		{
			Name: "beside-idle", About: "64 B round trip beside 16 idle connections",
			Size: 64, Unit: bench.Latency, Server: bench.Each(workload.Echo), Client: besideIdle,
		},
	}
}

func startTicker(context.Context, bench.End) (undo func() error, err error) {
	return startGoroutines(1, func(ctx context.Context) error {
		ticker := time.NewTicker(tickPeriod)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return nil
			}
		}
	}), nil
}

// besideIdle makes round trips on one connection, while both processes are
// blocked in Read on idle others.
func besideIdle(s *bench.Session) (bench.Sample, error) {
	woken := make(chan error, idleNeighbours)
	for range idleNeighbours {
		c, err := s.Dial()
		if err != nil {
			return bench.Sample{}, err
		}
		// The answer shows that the server has a reader on the connection.
		if err := workload.RoundTrip(c, s.Size)(); err != nil {
			return bench.Sample{}, err
		}
		go func() {
			_, err := c.Read(make([]byte, s.Size))
			woken <- err
		}()
	}
	c, err := s.Dial()
	if err != nil {
		return bench.Sample{}, err
	}
	sample, err := s.Time(bench.Repeat(workload.RoundTrip(c, s.Size)))
	if err == nil && len(woken) > 0 {
		err = errors.Join(errors.New("an idle connection did not stay idle"), <-woken)
	}
	return sample, err
}
