package dial

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/kernel"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/transport"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These tests pin down when a dial moves on. No real provider keeps to a
// timetable, so they have scripted ones on a fake clock.

const never = 24 * time.Hour

// A scripted is a provider whose dial works for busy, hears nothing for silent, and ends with err.
type scripted struct {
	*kernel.Provider
	id           string
	busy, silent time.Duration
	err          error
	deadIPv6     bool
}

func (s scripted) Traits() transport.Traits {
	return transport.Traits{Name: s.id, TCPPort: true, CrossesLinks: true}
}

// A labeled is a connection that has nothing but its label.
type labeled struct {
	transport.Conn
	label transport.Label
}

func (c *labeled) Label() *transport.Label { return &c.label }

func (s scripted) Dial(ctx context.Context, o transport.DialOptions) (transport.Conn, error) {
	if s.deadIPv6 && o.Remote.Addr().Is6() {
		s.silent = never
	}
	sleep := func(d time.Duration) {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	resume := o.Pause("it was busy")
	sleep(s.busy)
	resume()
	sleep(s.silent)
	if err := errors.Join(ctx.Err(), s.err); err != nil {
		return nil, err
	}
	return &labeled{label: transport.Label{Provider: s.id, Remote: netutil.TCPAddr(o.Remote)}}, nil
}

func scriptedRoute(first, second scripted) *route {
	first.id, second.id = "first", "second"
	r := &route{
		dialer: NewDialer(nil, new(metrics.Registry)), providers: []transport.Provider{first, second},
		remotes: []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:1")},
	}
	r.findAbsent()
	return r
}

// An outcome is what a dial has returned.
type outcome struct {
	transport.Label
	skipped transport.Failures
}

func timeDial(t *testing.T, r *route, timeout time.Duration) (outcome, time.Duration, error) {
	ctx := t.Context()
	if timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	start := time.Now()
	c, skipped, err := r.dial(ctx)
	if err != nil {
		return outcome{}, time.Since(start), err
	}
	r.noteFallbacks(c, skipped)
	return outcome{*c.Label(), skipped}, time.Since(start), nil
}

func TestKernelIsNotTriedBesideABusyProviderOfTheTCPPort(t *testing.T) {
	const ms = time.Millisecond
	for first, want := range map[scripted]string{
		{busy: 400 * ms}:   "first",
		{silent: 400 * ms}: "first",
		{busy: never}:      "",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := scriptedRoute(first, scripted{})
			r.providers[1] = scripted{id: transport.Kernel}
			c, _, err := timeDial(t, r, 500*ms)
			assert.Equal(t, want, c.Provider)
			assert.Equal(t, want == "", err != nil, "%v", err)
		})
	}
}

func TestWhenADialMovesToTheNextProvider(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	refused := scripted{err: syscall.ECONNREFUSED}
	for name, c := range map[string]struct {
		first, second  scripted
		timeout, delay time.Duration
		foreign        bool

		winner, reason string
		took           time.Duration
	}{
		"failure":            {first: refused, winner: "second", reason: "refused"},
		"absence":            {first: scripted{err: provider.Unavailablef("no device")}, winner: "second", reason: "no device"},
		"full provider":      {first: scripted{err: wire.Rejected(wire.RefusedResources)}, winner: "second", reason: "ulimit -l"},
		"other wire version": {first: scripted{err: wire.Rejected(wire.RefusedVersion)}, winner: "second", reason: "upgrade"},
		"full backlog":       {first: scripted{err: wire.Rejected(wire.RefusedBacklog)}, reason: "backlog"},
		"taken port":         {first: scripted{err: wire.Rejected(wire.RefusedPort)}, reason: "local port"},

		"silence":         {first: scripted{silent: never}, winner: "second", reason: "no answer within 1s", took: s},
		"long timeout":    {first: scripted{silent: never}, timeout: 30 * s, winner: "second", reason: "no answer within 1s", took: s},
		"short timeout":   {first: scripted{silent: never}, timeout: s, winner: "second", reason: "no answer within 500ms", took: 500 * ms},
		"short delay":     {first: scripted{silent: never}, delay: 30 * ms, winner: "second", reason: "no answer within 30ms", took: 30 * ms},
		"long delay":      {first: scripted{silent: 8 * s}, delay: 9 * s, winner: "first", took: 8 * s},
		"negative delay":  {first: scripted{silent: never}, delay: -1, timeout: 3 * s, reason: "deadline", took: 3 * s},
		"late but needed": {first: scripted{silent: 2 * s}, second: refused, winner: "first", took: 2 * s},

		"work is not silence": {first: scripted{busy: 3 * s, silent: 900 * ms}, winner: "first", took: 3900 * ms},
		"silence after work":  {first: scripted{busy: 3 * s, silent: never}, winner: "second", reason: "no answer within 1s", took: 4 * s},
		"endless work":        {first: scripted{busy: never}, winner: "second", reason: "it was busy", took: 10 * s},
		"work and a timeout":  {first: scripted{busy: never}, timeout: 100 * ms, winner: "second", reason: "it was busy", took: 50 * ms},
		"work and a delay":    {first: scripted{busy: never}, delay: 30 * ms, winner: "second", reason: "it was busy", took: 30 * ms},

		"silence in another namespace": {first: scripted{silent: never}, foreign: true, winner: "second", reason: "no answer", took: s},
		"late in another namespace":    {first: scripted{silent: 2 * s}, second: refused, foreign: true, winner: "first", took: 3 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := scriptedRoute(c.first, c.second)
				r.delay = c.delay
				if c.foreign {
					r.namespace = "another"
				}
				conn, took, err := timeDial(t, r, c.timeout)
				assert.Equal(t, c.took, took)
				if c.winner == "" {
					require.ErrorContains(t, err, c.reason)
					return
				}
				require.NoError(t, err)
				require.Equal(t, c.winner, conn.Provider)
				if c.winner == "second" {
					require.Len(t, conn.skipped, 1)
					assert.ErrorContains(t, conn.skipped[0].Err, c.reason)
				}
			})
		})
	}
}

func TestWhatADialLearnsFromTheLast(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, c := range map[string]struct {
		first                     scripted
		timeout, gap, nextTimeout time.Duration
		nextTakes                 time.Duration
	}{
		"silence":                  {first: scripted{silent: never}},
		"silence in a short time":  {first: scripted{silent: never}, timeout: 200 * ms, nextTimeout: 200 * ms},
		"silence long ago":         {first: scripted{silent: never}, gap: deadPathMemory + ms, nextTakes: s},
		"nothing from one's hurry": {first: scripted{silent: never}, timeout: 20 * ms, nextTakes: s},
		"nothing from work":        {first: scripted{busy: never}, timeout: s, nextTimeout: s, nextTakes: 500 * ms},
		"nothing from a refusal":   {first: scripted{silent: 7 * ms, err: wire.Rejected(wire.RefusedResources)}, nextTakes: 7 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := scriptedRoute(c.first, scripted{})
				_, _, err := timeDial(t, r, c.timeout)
				require.NoError(t, err)
				time.Sleep(c.gap)
				_, took, err := timeDial(t, r, c.nextTimeout)
				require.NoError(t, err)
				assert.Equal(t, c.nextTakes, took)
			})
		})
	}
}

func TestSilenceOfOneAddressIsNotHeldAgainstAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := scriptedRoute(scripted{silent: never}, scripted{})
		first := r.remotes[0]
		r.remotes = append(r.remotes, netip.MustParseAddrPort("192.0.2.3:1"))
		_, _, err := timeDial(t, r, 0)
		require.NoError(t, err)
		require.Error(t, r.dialer.deadPaths.check(r.path(r.providers[0]), providerDelay))
		r.remotes = []netip.AddrPort{first}
		require.NoError(t, r.dialer.deadPaths.check(r.path(r.providers[0]), providerDelay))
	})
}

func TestProviderThatWasPassedOverCountsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := scriptedRoute(scripted{}, scripted{err: wire.Rejected(wire.RefusedBacklog)})
		r.dialer.deadPaths.add(r.path(r.providers[0]), silenceError(providerDelay))
		_, _, err := timeDial(t, r, 0)
		require.ErrorContains(t, err, "backlog")
		assert.Empty(t, r.dialer.registry.DialFailures.ByCause("first"))
		assert.Equal(t, map[string]int64{"backlog": 1}, r.dialer.registry.DialFailures.ByCause("second"))
	})
}

func TestDialGetsPastADeadIPVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := scriptedRoute(scripted{deadIPv6: true}, scripted{})
		r.remotes = append([]netip.AddrPort{netip.MustParseAddrPort("[2001:db8::1]:1")}, r.remotes...)
		c, took, err := timeDial(t, r, 0)
		require.NoError(t, err)
		assert.Equal(t, "first", c.Provider)
		assert.Equal(t, "192.0.2.1:1", c.Remote.String())
		assert.Equal(t, familyDelay, took)
	})
}

func TestTraceBlamesNoEarlierProviderForAnAttemptThatWasCutShort(t *testing.T) {
	for _, refusedAfter := range []time.Duration{0, 2 * providerDelay} { // before and after the second has begun
		synctest.Test(t, func(t *testing.T) {
			var reported error
			hooks := &httptrace.ClientTrace{ConnectDone: func(_, _ string, err error) { reported = err }}
			r := scriptedRoute(scripted{silent: refusedAfter, err: syscall.ECONNREFUSED}, scripted{silent: never})
			ctx, cancel := context.WithCancel(httptrace.WithClientTrace(t.Context(), hooks))
			defer cancel()
			ctx, r.trace = takeConnectTrace(ctx, "tcp")
			go r.dial(ctx) //nolint:errcheck // It is cancelled.
			time.Sleep(3 * providerDelay)
			r.trace.end(nil, netutil.ContextError{Err: context.Canceled})
			require.ErrorIs(t, reported, context.Canceled)
		})
	}
}

func TestErrorOfSeveralProvidersIsTemporaryIfTheLastIs(t *testing.T) {
	for last, want := range map[error]bool{os.ErrDeadlineExceeded: true, syscall.ECONNREFUSED: false} {
		err := &net.OpError{Op: "dial", Err: transport.Failures{{Provider: "first", Err: syscall.ECONNREFUSED}, {Provider: "second", Err: last}}.Err()}
		assert.Equal(t, []bool{want, want}, []bool{err.Timeout(), err.Temporary()}, "%v", last)
	}
}
