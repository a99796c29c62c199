package sim_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/sim"
)

// A dice makes the choices of one goroutine.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 1))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// between picks each order of magnitude about as often as any other.
func between[T ~int | ~int64](d dice, low, high T) T {
	return T(float64(low) * math.Pow(float64(high)/float64(low), d.Float64()))
}

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// An actor is one of a scenario's goroutines. It has its own dice, so that what it
// does depends on no other's progress.
type actor struct {
	dice
	key     uint64
	process *process
	running *sync.WaitGroup
}

func (a *actor) sleep(d time.Duration) { a.process.Sleep(a.key, d) }

// spawn starts an actor in process p.
func (a *actor) spawn(p *process, act func(*actor)) {
	seed := a.Uint64()
	child := &actor{newDice(seed), seed, p, a.running}
	a.running.Go(func() {
		child.sleep(0)
		act(child)
	})
}

// A process is a simulated one, and the settings of its program.
type process struct {
	*sim.Process
	config  fabricnet.Config
	backlog int
}

const serverPort = 80

// A scenario has clients talk to servers, while faults happen to both. Its seed decides everything.
type scenario struct {
	seed    uint64
	dice    dice
	physics sim.Physics
	// providers is what most processes list.
	providers []string
	// calm is set if nothing goes wrong, so that the model accepts no excuse.
	calm bool
	// crowded is set if there are more connections than a small memory limit has windows for.
	crowded bool
	// spares is set if each machine has two adapters.
	spares bool
	// thinkTime is the longest that a program does nothing.
	thinkTime time.Duration

	t       *testing.T
	world   *sim.World
	history *history

	mu        sync.Mutex
	processes []*process
	listeners map[*process]*listening // the one that each server has open
	over      bool                    // No server is to listen again.
}

func newScenario(seed uint64) *scenario {
	d := newDice(seed)
	s := &scenario{
		seed: seed, dice: d, listeners: make(map[*process]*listening),
		physics: sim.Physics{
			Latency: between(d, time.Microsecond, time.Millisecond), Rate: between(d, 500, 20_000),
			Pace: between(d, time.Microsecond, 20*time.Microsecond), Stall: between(d, 10*time.Microsecond, 12*time.Millisecond),
			RetryLimit: oneOf(d, 0, 4*time.Second), SocketBuffer: between(d, 64<<10, 4<<20), Inject: oneOf(d, 0, 64, 256),
			Libfabric: oneOf(d, ofi.Oldest, ofi.Version{Major: 2, Minor: 6}),
		},
		providers: oneOf(d, []string{"verbs"}, []string{"verbs", "kernel"}, []string{"tcp"}, []string{"shm"}, []string{"shm", "kernel"}),
		calm:      d.oneIn(4), crowded: d.oneIn(12),
		thinkTime: oneOf(d, 10*time.Microsecond, time.Millisecond, time.Second, 100*time.Second),
	}
	s.physics.OneHost, s.spares = s.providers[0] == "shm", s.providers[0] == "verbs" && d.oneIn(2)
	return s
}

func (s *scenario) logf(format string, args ...any) {
	if *oneSeed != 0 {
		fmt.Printf("%15v  %s\n", s.world.Now(), fmt.Sprintf(format, args...))
	}
}

func (s *scenario) startProcess(d dice, name string, addr netip.Addr) *process {
	spec := sim.Spec{Name: name, Addr: addr, Procs: oneOf(d, 1, 2, 8), LoadTime: oneOf(d, 0, 300*time.Millisecond)}
	p := &process{config: fabricnet.Config{
		Providers: s.providers, Exclusive: d.oneIn(6),
		Spin:       oneOf(d, -1, 0, 50*time.Microsecond),
		KeepAlive:  oneOf(d, -1, 0, 0, time.Second),
		ReadBuffer: oneOf(d, 0, 0, 1), WriteBuffer: oneOf(d, 0, 0, 4<<10, 64<<10),
	}}
	if len(s.providers) > 1 && d.oneIn(4) { // A fleet is mixed.
		spec.NoDevice = true
	}
	spec.NoProc = s.providers[0] == "tcp" && d.oneIn(3)
	if s.spares {
		spec.Spare = spareOf(addr)
	}
	if !s.calm {
		spec.MemoryLimit, spec.LockedLimit = oneOf[int64](d, 0, 0, 0, 256<<10, 4<<20), oneOf[int64](d, 0, 0, 0, 8<<20)
		p.backlog = oneOf(d, 0, 0, 0, 2)
	}
	p.Process = s.world.Start(spec)
	s.logf("start %+v with %+v and a backlog of %d", spec, p.config, p.backlog)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes = append(s.processes, p)
	return p
}

func machine(n int) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(n)}) }

func spareOf(ip netip.Addr) netip.Addr { return netip.AddrFrom4([4]byte{198, 51, 100, ip.As4()[3]}) }

func (s *scenario) run(t *testing.T, w *sim.World) {
	s.t, s.world, s.history = t, w, &history{world: w, logf: s.logf}
	s.logf("%+v, calm %t, crowded %t, thinking for up to %v", s.physics, s.calm, s.crowded, s.thinkTime)
	var clients, faults, servers sync.WaitGroup
	d := s.dice
	var addrs []netip.AddrPort
	for i := range 1 + d.IntN(2) {
		p := s.startProcess(d, fmt.Sprint("server", i), machine(1+i))
		s.listen(&actor{d, 0, p, &servers})
		addrs = append(addrs, netip.AddrPortFrom(p.Addr, serverPort))
	}
	for i := range 1 + d.IntN(3) {
		p := s.startProcess(d, fmt.Sprint("client", i), machine(10+d.IntN(2)))
		visitors := between(d, 1, 9)
		if s.crowded {
			visitors = 25
		}
		for range visitors {
			(&actor{d, 0, p, &clients}).spawn(p, func(a *actor) { s.visit(a, addrs) })
		}
	}
	for i := 0; !s.calm && i < 1+d.IntN(5); i++ {
		seed := d.Uint64()
		faults.Go(func() { s.causeFault(&actor{newDice(seed), seed, nil, &servers}) })
	}

	finished := s.await(&faults) && s.await(&clients)
	s.mu.Lock()
	s.over = true
	processes := s.processes
	s.mu.Unlock()
	for _, p := range processes {
		s.closeListener(p)
	}
	if !finished || !s.await(&servers) {
		s.t.Errorf("calls are stuck:\n%s", s.history.unfinished())
		for _, p := range processes { // The bubble cannot end before its goroutines have.
			s.kill(p)
		}
	}
	for _, violation := range newModel(s).judge() {
		t.Error(violation)
	}
}

// await reports false if the goroutines do not finish in any reasonable time or number of steps.
func (s *scenario) await(group *sync.WaitGroup) bool {
	const timeLimit, stepLimit = 10 * time.Hour, 1_000_000
	var done atomic.Bool
	go func() {
		group.Wait()
		done.Store(true)
	}()
	for pause := time.Millisecond; !done.Load(); pause = min(2*pause, time.Minute) {
		if s.world.Now() > timeLimit || s.world.Steps() > stepLimit {
			return false
		}
		s.world.SleepSteps(0, stepLimit/10, pause)
	}
	return true
}

func (s *scenario) think(a *actor) {
	if a.oneIn(4) {
		a.sleep(between(a.dice, time.Microsecond, s.thinkTime))
	}
}

// listen opens a server's listener, and serves it until it is closed.
func (s *scenario) listen(a *actor) {
	p := a.process
	lc := fabricnet.ListenConfig{Config: p.config, Backlog: p.backlog}
	host := oneOf(a.dice, "", p.Addr.String())
	if s.physics.OneHost { // A wildcard would take the other servers' port.
		host = p.Addr.String()
	}
	record := s.history.beginListening(p)
	ln, err := lc.Listen(p.Context(), "tcp", net.JoinHostPort(host, fmt.Sprint(serverPort)))
	s.logf("%v listens on %q: %v", p, host, err)
	if err != nil {
		if s.calm {
			s.t.Errorf("%v cannot listen: %v", p, err)
		}
		s.history.endListening(record)
		return
	}
	s.history.listensOn(record, ln)
	s.mu.Lock()
	s.listeners[p] = record
	over := s.over
	s.mu.Unlock()
	if over || p.Dead() {
		s.closeListener(p)
	}
	a.spawn(p, func(a *actor) {
		for {
			c, err := ln.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err == nil {
				e := s.history.accepted(p, c.(*fabricnet.Conn), record)
				a.spawn(p, func(a *actor) { s.converse(a, e) })
			}
			if p.backlog != 0 {
				s.think(a)
			}
		}
	})
}

// closeListener reports whether p had one.
func (s *scenario) closeListener(p *process) bool {
	s.mu.Lock()
	record := s.listeners[p]
	delete(s.listeners, p)
	s.mu.Unlock()
	if record == nil {
		return false
	}
	s.history.closingListener(record)
	if err := record.listener.Close(); err != nil {
		s.t.Errorf("%v closed its listener: %v", p, err)
	}
	s.history.endListening(record)
	return true
}

// visit makes a client's connections, one after another.
func (s *scenario) visit(a *actor, servers []netip.AddrPort) {
	for range between(a.dice, 1, 5) {
		s.think(a)
		if a.process.Dead() {
			return
		}
		dialer := fabricnet.Dialer{Config: a.process.config}
		if s.physics.OneHost { // The model tells the processes apart by their addresses.
			dialer.LocalAddr = &net.TCPAddr{IP: a.process.Addr.AsSlice()}
		}
		if a.oneIn(5) {
			dialer.Timeout = between(a.dice, time.Microsecond, 20*time.Second)
		}
		if e := s.history.dial(a.process, &dialer, oneOf(a.dice, servers...)); e != nil {
			s.converse(a, e)
		}
	}
}
