package dial

import (
	"cmp"
	"context"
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
	tcpPort      bool
	// looks gets what takes the outcome of each look, if it has room.
	looks chan func(error)
}

func (s scripted) Traits() transport.Traits {
	return transport.Traits{Name: s.id, TCPPort: s.tcpPort, CrossesLinks: true}
}

// A labeled is a connection that has nothing but its label.
type labeled struct {
	transport.Conn
	label transport.Label
}

func (c *labeled) Label() *transport.Label { return &c.label }

func (s scripted) Dial(ctx context.Context, o transport.DialOptions) (transport.Conn, error) {
	if o.Shun != nil {
		if o.Look != nil && len(s.looks) < cap(s.looks) {
			s.looks <- o.Look
		}
		return nil, o.Shun
	}
	if s.deadIPv6 && o.Remote.Addr().Is6() {
		s.silent = never
	}
	if o.Patience != 0 && s.silent > o.Patience {
		s.silent, s.err = o.Patience, transport.ErrSilent
	}
	select {
	case <-time.After(s.busy + s.silent):
	case <-ctx.Done():
	}
	if err := cmp.Or(ctx.Err(), s.err); err != nil {
		return nil, err
	}
	if o.Wins != nil && !o.Wins() {
		return nil, context.Canceled
	}
	return &labeled{label: transport.Label{Provider: s.id, Remote: netutil.TCPAddr(o.Remote)}}, nil
}

type system struct{ provider.System }

func (system) ForeignNamespace() string { return "" }
func (system) Woken()                   {}

// A script is the dials of one host on two providers.
type script struct {
	*Dialer
	Request
	remotes []netip.AddrPort
}

// newScript names the second provider kernel, unless it has a name.
func newScript(first, second scripted) *script {
	first.id, second.id = "first", cmp.Or(second.id, transport.Kernel)
	return &script{
		NewDialer(system{}, nil, new(metrics.Registry)), Request{Providers: []transport.Provider{first, second}},
		[]netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:1")},
	}
}

// An outcome is what a dial has returned.
type outcome struct {
	transport.Label
	skipped transport.Failures
	took    time.Duration
	err     error
}

func (s *script) dial(t *testing.T, timeout time.Duration) outcome {
	ctx := t.Context()
	if timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	start, r := time.Now(), newRoute(s.Dialer, &s.Request, netip.AddrPort{}, s.remotes, nil)
	c, err := r.dial(ctx)
	if err != nil {
		r.noteFailure(err)
		return outcome{took: time.Since(start), err: err}
	}
	return outcome{*c.Label(), r.noteSuccess(c), time.Since(start), nil}
}

const ms = time.Millisecond

func TestKernelIsNotTriedBesideABusyProviderOfTheTCPPort(t *testing.T) {
	for first, want := range map[scripted]string{
		{busy: 400 * ms}:   "first",
		{silent: 400 * ms}: "first",
		{busy: never}:      "",
	} {
		synctest.Test(t, func(t *testing.T) {
			first.tcpPort = true
			assert.Equal(t, want, newScript(first, scripted{}).dial(t, 500*ms).Provider)
		})
	}
}

func TestWhenADialMovesToTheNextProvider(t *testing.T) {
	const s = time.Second
	refused, full := scripted{err: syscall.ECONNREFUSED}, scripted{err: wire.Rejected(wire.RefusedBacklog)}
	for name, c := range map[string]struct {
		first, second  scripted
		timeout, delay time.Duration

		winner, reason string
		took           time.Duration
	}{
		"failure":            {first: refused, winner: "kernel", reason: "refused"},
		"absence":            {first: scripted{err: provider.Unavailablef("no device")}, winner: "kernel", reason: "no device"},
		"full provider":      {first: scripted{err: wire.Rejected(wire.RefusedResources)}, winner: "kernel", reason: "ulimit -l"},
		"other wire version": {first: scripted{err: wire.Rejected(wire.RefusedVersion)}, winner: "kernel", reason: "upgrade"},
		"taken port":         {first: scripted{err: wire.Rejected(wire.RefusedPort)}, reason: "local port"},
		"full backlog":       {first: full, timeout: 3 * s, reason: "i/o timeout: the listener's backlog is full", took: 3 * s},
		"full for good":      {first: full, reason: "connection timed out: the listener's backlog is full", took: 127 * s},

		"silence":        {first: scripted{silent: never}, winner: "kernel", reason: "no answer within 300ms", took: 300 * ms},
		"short timeout":  {first: scripted{silent: never}, timeout: 200 * ms, winner: "kernel", reason: "no answer within 90ms", took: 90 * ms},
		"short delay":    {first: scripted{silent: never}, delay: 30 * ms, winner: "kernel", reason: "no answer within 27ms", took: 27 * ms},
		"long delay":     {first: scripted{silent: 8 * s}, delay: 9 * s, winner: "first", took: 8 * s},
		"negative delay": {first: scripted{silent: never}, delay: -1, timeout: 3 * s, reason: "i/o timeout", took: 3 * s},
		"TCP's refusal":  {first: scripted{silent: never}, second: refused, reason: "connection refused", took: 300 * ms},
		"a closed TCP port": {
			first: scripted{silent: never}, second: scripted{id: "second", tcpPort: true, err: syscall.ECONNREFUSED}, reason: "refused", took: 300 * ms,
		},
		"late but needed": {
			first: scripted{silent: 2 * s}, second: scripted{id: "second", err: syscall.ECONNREFUSED}, winner: "first", took: 2450 * ms,
		},

		"work is not silence": {first: scripted{busy: 3 * s, silent: 200 * ms}, winner: "first", took: 3200 * ms},
		"endless work":        {first: scripted{busy: never}, winner: "kernel", reason: "still opening", took: 10 * s},
		"work and a timeout":  {first: scripted{busy: never}, timeout: 100 * ms, winner: "kernel", reason: "still opening", took: 50 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				script := newScript(c.first, c.second)
				script.FallbackDelay = c.delay
				got := script.dial(t, c.timeout)
				assert.InDelta(t, c.took, got.took, float64(c.took/100))
				require.Equal(t, c.winner, got.Provider)
				switch c.winner {
				case "":
					require.ErrorContains(t, got.err, c.reason)
				case "kernel":
					require.Len(t, got.skipped, 1)
					assert.ErrorContains(t, got.skipped[0].Err, c.reason)
				}
			})
		})
	}
}

func TestWhatADialLearnsFromTheLast(t *testing.T) {
	silent, refused := scripted{silent: never}, scripted{silent: 7 * ms, err: syscall.ECONNREFUSED}
	for name, c := range map[string]struct {
		first, second scripted
		timeout, gap  time.Duration
		took          []time.Duration
	}{
		"silence":                    {first: silent, gap: time.Hour, took: []time.Duration{300 * ms, 0, 0}},
		"a lasting refusal":          {first: refused, gap: time.Second, took: []time.Duration{7 * ms, 7 * ms, 0}},
		"nothing from a short one":   {first: refused, took: []time.Duration{7 * ms, 7 * ms, 7 * ms}},
		"silence at a closed port":   {first: silent, second: refused, took: []time.Duration{307 * ms, 7 * ms}},
		"nothing from a closed port": {first: refused, second: refused, gap: time.Second, took: []time.Duration{14 * ms, 14 * ms, 14 * ms}},
		"nothing from a dead host":   {first: silent, second: scripted{err: syscall.EHOSTUNREACH}, took: []time.Duration{300 * ms, 300 * ms}},
		"nothing from one's hurry":   {first: silent, timeout: 20 * ms, took: []time.Duration{9 * ms, 300 * ms}},
		"nothing from work":          {first: scripted{busy: never}, timeout: time.Second, took: []time.Duration{500 * ms, 10 * time.Second}},
		"nothing from a limit": {
			first: scripted{silent: 7 * ms, err: wire.Rejected(wire.RefusedResources)}, gap: time.Second, took: []time.Duration{7 * ms, 7 * ms, 7 * ms},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				script := newScript(c.first, c.second)
				var took []time.Duration
				for range c.took {
					took = append(took, script.dial(t, c.timeout).took)
					c.timeout = 0
					time.Sleep(c.gap)
				}
				assert.Equal(t, c.took, took)
			})
		})
	}
}

func TestSilentHostIsLookedAtEverLessOftenAndUsedOnceItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		looks := make(chan func(error), 1000)
		script := newScript(scripted{silent: never, looks: looks}, scripted{})
		script.dial(t, 0)
		script.remotes[0] = netip.MustParseAddrPort("192.0.2.1:2")
		script.Providers[0] = scripted{id: "first", looks: looks}
		for range 3600 {
			require.Equal(t, "kernel", script.dial(t, 0).Provider)
			time.Sleep(time.Second)
		}
		assert.InDelta(t, 80, len(looks), 10)
		(<-looks)(wire.ErrNoAnswer)
		assert.Equal(t, "kernel", script.dial(t, 0).Provider)
		(<-looks)(nil)
		assert.Equal(t, "first", script.dial(t, 0).Provider)
	})
}

func TestSilentListenerCostsOthersOnAHostThatWasReachedNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := newScript(scripted{}, scripted{})
		for port, want := range []string{"first", "kernel", "first"} {
			script.remotes[0] = netip.AddrPortFrom(script.remotes[0].Addr(), uint16(1+port))
			script.Providers[0] = scripted{id: "first", silent: map[string]time.Duration{"kernel": never}[want]}
			assert.Equal(t, want, script.dial(t, 0).Provider)
		}
	})
}

func TestNameWithManySilentAddressesPaysForOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := newScript(scripted{silent: never}, scripted{})
		for range 5 {
			last := script.remotes[len(script.remotes)-1]
			script.remotes = append(script.remotes, netip.AddrPortFrom(last.Addr().Next(), 1))
		}
		assert.Equal(t, defaultDelay, script.dial(t, 0).took)
		assert.Zero(t, script.dial(t, 0).took)
	})
}

func TestDialGetsPastADeadIPVersion(t *testing.T) {
	for winner, providers := range map[string][2]scripted{
		"first":  {{deadIPv6: true}, {id: "second"}},
		"kernel": {{err: syscall.ECONNREFUSED}, {deadIPv6: true}},
	} {
		synctest.Test(t, func(t *testing.T) {
			script := newScript(providers[0], providers[1])
			script.remotes = append([]netip.AddrPort{netip.MustParseAddrPort("[2001:db8::1]:1")}, script.remotes...)
			got := script.dial(t, 0)
			assert.Equal(t, winner, got.Provider)
			assert.Equal(t, "192.0.2.1:1", got.Remote.String())
			assert.Equal(t, defaultDelay, got.took)
		})
	}
}

func TestTraceBlamesNoEarlierProviderForAnAttemptThatWasCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reported []error
		hooks := &httptrace.ClientTrace{ConnectDone: func(_, _ string, err error) { reported = append(reported, err) }}
		script := newScript(scripted{err: syscall.ECONNREFUSED}, scripted{silent: never})
		script.Network, script.Address = "tcp", "192.0.2.1:1"
		ctx, cancel := context.WithCancel(httptrace.WithClientTrace(t.Context(), hooks))
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(t, script.Dial(ctx, script.Request, nil), context.Canceled)
		require.Len(t, reported, 1)
		require.ErrorIs(t, reported[0], context.Canceled)
	})
}

func TestErrorOfSeveralProvidersIsTemporaryIfTheLastIs(t *testing.T) {
	for last, want := range map[error]bool{os.ErrDeadlineExceeded: true, syscall.ECONNREFUSED: false} {
		err := &net.OpError{Op: "dial", Err: transport.Failures{{Provider: "first", Err: syscall.ECONNREFUSED}, {Provider: "second", Err: last}}.Err()}
		assert.Equal(t, []bool{want, want}, []bool{err.Timeout(), err.Temporary()}, "%v", last)
	}
}
