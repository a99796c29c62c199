package sim_test

import (
	"cmp"
	"time"

	"github.com/fabricnet/fabricnet/internal/sim"
)

// causeFault waits for a moment that is likely to matter, and then does one harm.
func (s *scenario) causeFault(a *actor) {
	s.world.SleepSteps(a.key, between(a.dice, 10, 30_000), between(a.dice, time.Second, 200*time.Second))
	s.mu.Lock()
	p := oneOf(a.dice, s.processes...)
	s.mu.Unlock()
	length := between(a.dice, 100*time.Microsecond, oneOf(a.dice, time.Second, time.Minute, 4*time.Minute))
	// during keeps the history's record round the time for which a fault lasts.
	during := func(kind faultKind, begin func() (end func())) {
		defer s.history.disturb(kind, p)()
		defer begin()()
		s.world.Sleep(a.key, length)
	}
	link := oneOf(a.dice, p.Addr, cmp.Or(p.Spare, p.Addr))
	switch a.IntN(15) {
	case 0, 1:
		during(paused, p.Pause)
	case 2:
		during(cut, func() func() { return s.world.Cut(link, oneOf(a.dice, sim.Ethernet, sim.Fabric)) })
	case 3, 12:
		during(cut, func() func() {
			mendEthernet, mendFabric := s.world.Cut(link, sim.Ethernet), s.world.Cut(link, sim.Fabric)
			return func() {
				mendEthernet()
				mendFabric()
			}
		})
	case 4:
		during(short, func() func() { return p.RunShort(oneOf(a.dice, sim.Descriptors, sim.Registrations, sim.QueueRoom)) })
	case 5:
		during(short, func() func() {
			p.Host.Budget.SetLimit(0)
			return func() { p.Host.Budget.SetLimit(cmp.Or(p.MemoryLimit, 1<<30)) }
		})
	case 6:
		s.history.disturb(queueFailed, p)()
		p.BreakQueue()
	case 13, 14:
		for range between(a.dice, 1, 20) {
			s.history.disturb(queueFailed, p)()
			p.BreakEndpoints()
			s.world.SleepSteps(a.key, between(a.dice, 1, 1000), length)
		}
	case 7:
		s.history.disturb(addressLost, p)()
		p.LoseAddress()
	case 8:
		if s.closeListener(p) {
			s.world.Sleep(a.key, oneOf(a.dice, 0, length))
			a.spawn(p, s.listen)
		}
	case 9: // The process closes its connections, as a program should, and exits at once.
		for _, e := range s.history.endsOf(p) {
			e.close()
		}
		fallthrough
	default:
		if wasServer := s.kill(p); wasServer {
			s.world.Sleep(a.key, oneOf(a.dice, 0, length))
			a.spawn(s.startProcess(a.dice, p.Name+"'", p.Addr), s.listen)
		}
	}
}

// kill reports whether the process had a listener.
func (s *scenario) kill(p *process) (wasServer bool) {
	s.history.disturb(killed, p)
	p.Kill()
	wasServer = s.closeListener(p)
	for _, e := range s.history.endsOf(p) {
		e.close()
	}
	return wasServer
}
