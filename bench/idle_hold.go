package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

// slowDial is how much longer a trial may take for each idle connection.
const slowDial = 10 * time.Millisecond

// holdWorkload measures what conns idle connections add to the processes that run it.
func holdWorkload(conns int) bench.Workload {
	return bench.Workload{
		Name: "idle", About: "memory and descriptors of an idle connection",
		Size: 64, Unit: memory, Patience: time.Duration(conns) * slowDial,
		Server:    hold,
		Client:    func(s *bench.Session) (bench.Sample, error) { return openAndHold(s, conns) },
		Answer:    func() (any, error) { return readFootprint() },
		Summarize: summarizeIdle, Note: idleTable, OwnTable: true,
	}
}

// hold answers one message on each connection and leaves it open, with no
// goroutine or buffer of its own.
func hold(ln *bench.Listener) {
	defer ln.Close()
	buf := make([]byte, ln.Size)
	for {
		c, err := ln.Accept()
		if err != nil {
			return
		}
		if workload.Reply(c, buf) != nil {
			ln.Release(c)
		}
	}
}

func openAndHold(s *bench.Session, conns int) (bench.Sample, error) {
	open := func() error {
		c, err := s.Dial()
		if err != nil {
			return err
		}
		return workload.RoundTrip(c, s.Size)()
	}
	// The first connection pays for what a process sets up once.
	if err := open(); err != nil {
		return bench.Sample{}, err
	}
	before, err := readFootprints(s)
	if err != nil {
		return bench.Sample{}, err
	}
	sample, err := s.Meter(func(time.Duration) (bench.Sample, error) {
		start := time.Now()
		for i := range conns {
			// A limit at the server shows here only as a refusal or a reset.
			if err := open(); err != nil {
				return bench.Sample{}, bench.Shortfall(fmt.Sprintf("only %d of %d connections opened (%v)", i, conns, err))
			}
		}
		return bench.Sample{Ops: conns, Elapsed: time.Since(start)}, nil
	})
	if err != nil {
		return bench.Sample{}, err
	}

	select {
	case <-time.After(s.Duration):
	case <-s.Context.Done():
		return bench.Sample{}, s.Context.Err()
	}
	after, err := readFootprints(s)
	sample.Detail = &footprints{Client: after.Client.since(before.Client, conns), Server: after.Server.since(before.Server, conns)}
	return sample, err
}

func readFootprints(s *bench.Session) (both footprints, err error) {
	serverErr := s.Ask(&both.Server)
	both.Client, err = readFootprint()
	return both, errors.Join(err, serverErr)
}
