package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// A load works for about d, and at least once. It is called to warm up, and
// then again to be timed.
type load func(d time.Duration) (sample, error)

// A sample is what one call of a load did.
type sample struct {
	ops      int
	elapsed  time.Duration
	p50, p99 time.Duration // of an operation; zero for streams
	usage    usage         // of both processes

	bulk           int64     // bytes written beside the operations
	client, server Footprint // of an idle connection
}

// repeat opens n operations, and returns a load that calls each in a loop of
// its own, up to limit times. One reading of the clock ends an operation and
// starts the next.
func repeat(n, limit int, open func() (op func() error, err error)) (load, error) {
	type worker struct {
		op    func() error
		times histogram
		err   error
	}
	workers := make([]worker, n)
	for i := range workers {
		var err error
		if workers[i].op, err = open(); err != nil {
			return nil, err
		}
	}
	return func(d time.Duration) (sample, error) {
		var running sync.WaitGroup
		start := time.Now()
		for i := range workers {
			w := &workers[i]
			running.Go(func() {
				for last := time.Since(start); w.err == nil; {
					w.err = w.op()
					now := time.Since(start)
					w.times.add(now - last)
					last = now
					if now >= d || w.times.count >= limit {
						return
					}
				}
			})
		}
		running.Wait()
		elapsed := time.Since(start)

		var all histogram
		for i := range workers {
			if err := workers[i].err; err != nil {
				return sample{}, err
			}
			all.take(&workers[i].times)
		}
		return all.sample(elapsed), nil
	}, nil
}

// roundTrip returns an operation that sends a message and reads it back.
func roundTrip(c net.Conn, sp spec) func() error {
	buf := payload(sp.Size)
	return func() error {
		if sp.Deadlines {
			if err := c.SetDeadline(time.Now().Add(stallLimit)); err != nil {
				return err
			}
		}
		if _, err := c.Write(buf); err != nil {
			return err
		}
		_, err := io.ReadFull(c, buf)
		return err
	}
}

func roundTrips(conns int) func(*session) (load, error) {
	return func(s *session) (load, error) {
		return repeat(conns, math.MaxInt, func() (func() error, error) {
			c, err := s.dial()
			return roundTrip(c, s.spec), err
		})
	}
}

// besideIdle makes round trips on one connection, while both processes are
// blocked in Read on idle others.
func besideIdle(idle int) func(*session) (load, error) {
	return func(s *session) (load, error) {
		woken := make(chan error, idle)
		for range idle {
			c, err := s.dial()
			if err != nil {
				return nil, err
			}
			// The answer shows that the server has a reader on the connection.
			if err := roundTrip(c, s.spec)(); err != nil {
				return nil, err
			}
			go func() {
				_, err := c.Read(make([]byte, s.Size))
				woken <- err
			}()
		}
		trips, err := roundTrips(1)(s)
		if err != nil {
			return nil, err
		}
		return func(d time.Duration) (sample, error) {
			result, err := trips(d)
			if err == nil && len(woken) > 0 {
				err = errors.Join(errors.New("an idle connection did not stay idle"), <-woken)
			}
			return result, err
		}, nil
	}
}

func yamuxStreams(streams int) func(*session) (load, error) {
	return func(s *session) (load, error) {
		c, err := s.dial()
		if err != nil {
			return nil, err
		}
		mux, err := yamux.Client(c, yamuxConfig()) // It ends when c is closed.
		if err != nil {
			return nil, err
		}
		return repeat(streams, math.MaxInt, func() (func() error, error) {
			c, err := mux.Open()
			return roundTrip(c, s.spec), err
		})
	}
}

func httpClients(clients int) func(*session) (load, error) {
	return func(s *session) (load, error) {
		dial, err := s.dialAhead(clients)
		if err != nil {
			return nil, err
		}
		client := &http.Client{Transport: &http.Transport{
			DialContext:         func(context.Context, string, string) (net.Conn, error) { return dial() },
			MaxConnsPerHost:     clients,
			MaxIdleConnsPerHost: clients,
		}}
		get := func() error {
			resp, err := client.Get("http://bench.invalid/") // The session knows where to dial.
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			n, err := io.Copy(io.Discard, resp.Body)
			if err == nil && n != int64(s.Size) {
				err = fmt.Errorf("got %s with %d bytes, not %d", resp.Status, n, s.Size)
			}
			return err
		}
		return repeat(clients, math.MaxInt, func() (func() error, error) { return get, nil })
	}
}

func paced(perSecond int) func(*session) (load, error) {
	return func(s *session) (load, error) {
		c, err := s.dial()
		if err != nil {
			return nil, err
		}
		return pace(time.Second/time.Duration(perSecond), roundTrip(c, s.spec)), nil
	}
}

// pace returns a load that calls op at the end of each period.
func pace(period time.Duration, op func() error) load {
	return func(d time.Duration) (sample, error) {
		var times histogram
		start := time.Now()
		for next := period; times.count == 0 || next <= d; next += period {
			time.Sleep(next - time.Since(start))
			sent := time.Now()
			if err := op(); err != nil {
				return sample{}, err
			}
			times.add(time.Since(sent))
		}
		return times.sample(time.Since(start)), nil
	}
}
