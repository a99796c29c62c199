package sim

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ofi/fd"
)

// library is a process's libfabric. It has the providers verbs and tcp.
type library struct{ p *Process }

func (l library) Version() ofi.Version   { return l.p.world.Libfabric }
func (library) Has(provider string) bool { return provider == "verbs" || provider == "tcp" }

func (l library) Devices(s ofi.Spec) []ofi.Device {
	if !l.Has(s.Provider) {
		return nil
	}
	var devices []ofi.Device
	for _, ip := range l.p.addrs() {
		devices = append(devices, ofi.Device{Name: deviceOf(l.p, s, ip), Addrs: []netip.Addr{ip}})
	}
	return devices
}

func (library) Rescan(ofi.Spec) {}

func deviceOf(p *Process, s ofi.Spec, ip netip.Addr) string {
	switch {
	case s.KernelSockets:
		return ""
	case ip == p.Spare:
		return "sim1"
	}
	return "sim0"
}

func cableOf(s ofi.Spec) Cable {
	if s.KernelSockets {
		return Ethernet
	}
	return Fabric
}

func failure(call string, errno syscall.Errno) error {
	return &ofi.Error{Call: call, Code: ofi.Code(errno)}
}

func (l library) Resolve(s ofi.Spec, local, remote netip.AddrPort) (ofi.Path, error) {
	if remote.IsValid() {
		l.p.Sleep(0, 0)
	}
	ip := local.Addr()
	if !slices.Contains(l.p.addrs(), ip) {
		ip = l.p.source(remote.Addr())
	}
	return &path{process: l.p, spec: s, local: netip.AddrPortFrom(ip, local.Port()), remote: remote}, nil
}

// A path is what an endpoint is opened from.
type path struct {
	process       *Process
	spec          ofi.Spec
	local, remote netip.AddrPort
	request       *connection // which is nil on a dialer's path
}

func (p *path) Device() string                { return deviceOf(p.process, p.spec, p.local.Addr()) }
func (p *path) Remote() netip.AddrPort        { return p.remote }
func (p *path) SetRemote(addr netip.AddrPort) { p.remote = addr }
func (*path) Free()                           {}

func (p *path) OpenDomain(ops int) (ofi.Domain, error) { return openDomain(p.process, p.spec, ops) }

func (l library) Listen(s ofi.Spec, addr netip.AddrPort, _ int, patience time.Duration) (ofi.Listener, error) {
	w := l.p.world
	defer w.lock()()
	addr = w.ephemeral(addr)
	ln := &passive{process: l.p, spec: s, addr: addr, patience: patience}
	if l.p.dead || !w.bind(ln, l.p.portsOf(addr, cableOf(s))...) {
		return nil, failure("fi_listen", syscall.EADDRINUSE)
	}
	if ln.key = l.p.track(ln); s.KernelSockets && !l.p.NoProc {
		ln.sockets = &socketListener{process: l.p, addr: addr, key: ln.key}
	}
	return ln, nil
}

// A passive is a passive endpoint. The world's lock guards it.
type passive struct {
	process  *Process
	spec     ofi.Spec
	addr     netip.AddrPort
	key      uint64
	patience time.Duration
	sockets  *socketListener // It is nil unless control sockets get in at the port.

	requests          []*connection
	changed           cond
	lost, interrupted bool
}

func (l *passive) String() string       { return fmt.Sprint("a passive endpoint on ", l.addr) }
func (l *passive) Addr() netip.AddrPort { return l.addr }

func (l *passive) Watch(w fd.Watcher) bool {
	if l.sockets != nil {
		go l.holdSockets(w)
	}
	return l.sockets != nil
}

// holdSockets serves the clients of the port that are not the provider's own.
func (l *passive) holdSockets(w fd.Watcher) {
	for c, err := l.sockets.Accept(); err == nil; c, err = l.sockets.Accept() {
		s := controlSocket{c.(*socket)}
		hold := w.Hold(s.remote, s.local)
		go func() {
			first := make([]byte, fd.FirstBytes)
			_ = s.SetReadDeadline(time.Now().Add(l.patience)) // It cannot fail.
			n, _ := s.Peek(first)
			if hold != nil && hold.Wants(first[:n]) {
				hold.End(c)
				return
			}
			if hold != nil {
				hold.End(nil)
			}
			_ = c.Close() // As above.
		}()
	}
}

func (l *passive) take(c *connection) {
	l.requests = append(l.requests, c)
	l.changed.broadcast(l.process.world)
}

func (l *passive) Next() (ofi.Path, []byte, error) {
	l.process.Sleep(l.key, 0)
	defer l.process.world.lock()()
	for {
		switch {
		case l.interrupted:
			return nil, nil, ofi.ErrInterrupted
		case l.lost:
			return nil, nil, failure("fi_eq_read", syscall.ENODEV)
		case len(l.requests) > 0:
			c := l.requests[0]
			l.requests = l.requests[1:]
			return &path{l.process, l.spec, c.ends[dialing].remote, c.ends[dialing].local, c}, c.hello, nil
		}
		l.changed.wait(l.process, l.key, never)
	}
}

func (l *passive) Reject(p ofi.Path, data []byte) {
	defer l.process.world.lock()()
	if l.process.dead {
		data = nil
	}
	p.(*path).request.refuse(data)
}

func (l *passive) Interrupt() {
	defer l.process.world.lock()()
	l.interrupted = true
	l.changed.broadcast(l.process.world)
}

func (l *passive) sever() {
	l.lost = true
	l.process.world.unbind(l)
	for _, c := range l.requests {
		c.refuse(nil)
	}
	l.requests = nil
	if l.sockets != nil {
		l.sockets.shut()
	}
	l.changed.broadcast(l.process.world)
}

func (l *passive) Close() {
	defer l.process.world.lock()()
	l.sever()
	l.process.untrack(l)
}
