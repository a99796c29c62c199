package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/fabricnet/fabricnet"
)

// slowDial is how much longer a trial may take for each idle connection.
const slowDial = 10 * time.Millisecond

// An idleJob is the client's side of one trial of the idle workload.
type idleJob struct {
	Server   string // the address of a fresh server
	Spec     spec
	Provider string
	Conns    int
	Duration time.Duration
}

// An idleResult is the part of a sample that an idleJob fills.
type idleResult struct {
	SetUp          time.Duration
	Usage          usage // during the set-up
	Client, Server Footprint
}

// idleTrial runs both ends in fresh processes. In these two, pools and malloc
// would reuse what earlier trials freed, and connections would seem free.
func (r *runner) idleTrial(ctx context.Context, sp spec) (sample, error) {
	reply, err := r.server.call(request{Op: opFresh})
	if err != nil {
		return sample{}, err
	}
	result, stop, err := r.Fresh.start(ctx, job{Idle: idleJob{
		Server: net.JoinHostPort(hostOf(r.server.conn.RemoteAddr()), reply.Address),
		Spec:   sp, Provider: r.report.Provider, Conns: r.IdleConns, Duration: r.Duration,
	}})
	if err == nil {
		err = stop()
	}
	idle := result.Idle
	return sample{ops: r.IdleConns, elapsed: idle.SetUp, usage: idle.Usage, client: idle.Client, server: idle.Server}, r.stopServer(err)
}

func (j idleJob) run(ctx context.Context, config fabricnet.Config) (result idleResult, err error) {
	server, err := dialControl(ctx, j.Server)
	if err != nil {
		return result, err
	}
	defer server.conn.Close()
	defer context.AfterFunc(ctx, func() { _ = server.conn.Close() })()

	r := &runner{
		Options: Options{Config: config, Duration: j.Duration, IdleConns: j.Conns},
		server:  server,
		report:  Report{Provider: j.Provider},
	}
	err = r.session(ctx, j.Spec, func(s *session) (err error) {
		result, err = r.holdIdle(s)
		return err
	})
	return result, err
}

func (r *runner) holdIdle(s *session) (idleResult, error) {
	open := func() error {
		c, err := s.dial()
		if err != nil {
			return err
		}
		return roundTrip(c, s.spec)()
	}
	// The first connection pays for what a process sets up once.
	if err := open(); err != nil {
		return idleResult{}, err
	}
	clientBefore, serverBefore, err := r.footprints()
	if err != nil {
		return idleResult{}, err
	}
	before, err := r.usage()
	if err != nil {
		return idleResult{}, err
	}

	start := time.Now()
	for i := range r.IdleConns {
		// A limit at the server shows here only as a refusal or a reset.
		if err := open(); err != nil {
			return idleResult{}, shortfall(fmt.Sprintf("only %d of %d connections opened (%v)", i, r.IdleConns, err))
		}
	}
	setUp := time.Since(start)
	after, err := r.usage()
	if err != nil {
		return idleResult{}, err
	}

	select {
	case <-time.After(r.Duration):
	case <-s.ctx.Done():
		return idleResult{}, s.ctx.Err()
	}
	client, server, err := r.footprints()
	return idleResult{
		SetUp:  setUp,
		Usage:  after.plus(-1, before),
		Client: client.since(clientBefore, r.IdleConns),
		Server: server.since(serverBefore, r.IdleConns),
	}, err
}

func (r *runner) footprints() (client, server Footprint, err error) {
	reply, serverErr := r.server.call(request{Op: opFootprint})
	client, err = readFootprint()
	return client, reply.Footprint, errors.Join(err, serverErr)
}
