package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

const (
	// handlerWait is how long a handler that waits asks to sleep.
	handlerWait = 300 * time.Microsecond
	// openCallers bounds the requests that are out. Further ones queue, and their time counts.
	openCallers = 128
)

// loads are the shares of TCP's capacity, in percent.
var loads = []int{2, 10, 30, 60}

// A service is a kind of request that can be made at random times.
type service struct {
	name, about string
	server      func(wait time.Duration) func(*bench.Listener)
	connect     func(*bench.Session) (bench.Op, error)
	// saturated is a workload that shows its capacity.
	saturated bench.Workload
	capacity  float64 // of TCP, in requests a second, once that has been measured
}

func openLoopWorkloads() (list []bench.Workload) {
	web := &service{
		name: "http", about: "net/http", server: serveHTTP, connect: connectHTTP,
		saturated: workload.HTTP("http", "", 32, replySize),
	}
	rpc := &service{name: "grpc", about: "gRPC unary", server: serveGRPC, connect: healthCheck, saturated: grpcCalls("grpc-32", "", 32)}
	for _, s := range []*service{web, rpc} {
		for _, wait := range []time.Duration{0, handlerWait} {
			for _, percent := range loads {
				list = append(list, s.atLoad(percent, wait))
			}
		}
	}
	return append(list, underQuota(web.atLoad(quotaLoad, 0)))
}

func serveHTTP(wait time.Duration) func(*bench.Listener) {
	return func(ln *bench.Listener) {
		reply := workload.Handler(replySize)
		_ = http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(wait)
			reply(w, r)
		}))
	}
}

func connectHTTP(s *bench.Session) (bench.Op, error) {
	transport, err := workload.Transport(s, openCallers)
	return workload.Get(transport, "http", replySize), err
}

// openName returns the name of an open-loop workload.
func openName(service string, waits bool, percent int) string {
	if waits {
		service += "-wait"
	}
	return fmt.Sprintf("open-%s-%d", service, percent)
}

func (v *service) atLoad(percent int, wait time.Duration) bench.Workload {
	about := fmt.Sprintf("%s at random times, %d%% of TCP's capacity", v.about, percent)
	if wait > 0 {
		about += ", a handler that waits"
	}
	return bench.Workload{
		Name: openName(v.name, wait > 0, percent), About: about, Size: v.saturated.Size, Unit: cpuTime,
		Server: v.server(wait), Prepare: v.measureCapacity,
		Client: func(s *bench.Session) (bench.Sample, error) {
			op, err := v.connect(s)
			if err != nil {
				return bench.Sample{}, err
			}
			return s.Time(atRandom(v.capacity*float64(percent)/100, op))
		},
	}
}

func (v *service) measureCapacity(ctx context.Context, c *bench.Client) error {
	if v.capacity > 0 {
		return nil
	}
	samples := make([]bench.Sample, 3)
	for i := range samples {
		var err error
		if samples[i], err = c.Trial(ctx, v.saturated, bench.ViaTCP); err != nil {
			return err
		}
	}
	v.capacity = bench.MedianOf(samples, func(s bench.Sample) float64 { return bench.Rate.Value(s, 0) })
	return nil
}

// atRandom returns a load whose operations arrive as a Poisson process, the same on every transport.
// Each is timed from when it was due, so a stall counts for all that it has held up.
func atRandom(perSecond float64, op bench.Op) bench.Load {
	return func(d time.Duration) (bench.Sample, error) {
		clock, err := newAlarmClock()
		if err != nil {
			return bench.Sample{}, err
		}
		defer clock.Close()
		var (
			mu      sync.Mutex
			times   bench.Histogram
			failure error
			callers sync.WaitGroup
		)
		arrivals, start := make(chan time.Time, 1<<16), time.Now()
		for range openCallers {
			callers.Go(func() {
				for due := range arrivals {
					err := op()
					mu.Lock()
					if times.Add(time.Since(due)); err != nil {
						failure = err
					}
					mu.Unlock()
				}
			})
		}
		random := rand.New(rand.NewPCG(1, 1))
		for at := time.Duration(0); at < d && err == nil; at += time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)) {
			err = clock.sleep(at - time.Since(start))
			arrivals <- start.Add(at)
		}
		close(arrivals)
		callers.Wait()
		return times.Sample(time.Since(start)), cmp.Or(err, failure)
	}
}
