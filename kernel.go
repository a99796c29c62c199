package fabricnet

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/netutil"
)

const kernelName = "kernel"

// kernel is the provider that uses Go's own TCP. It needs no libfabric, and
// talks to any TCP program.
type kernel struct{}

func (kernel) name() string                { return kernelName }
func (kernel) usesTCPPort() bool           { return true }
func (kernel) crossesLinks() bool          { return true }
func (kernel) check(context.Context) error { return nil }
func (kernel) absence() error              { return nil }

func (kernel) ruleOut(netip.Addr, syscall.Errno) error { return nil }

func (kernel) dial(ctx context.Context, cfg *Config, local, remote netip.AddrPort, _ *stopwatch) (*Conn, error) {
	d := net.Dialer{KeepAliveConfig: cfg.kernelKeepAlive(), KeepAlive: cfg.KeepAlive}
	if local.IsValid() {
		d.LocalAddr = tcpAddr(local)
	}
	c, err := d.DialContext(ctx, "tcp", remote.String())
	if err != nil {
		return nil, netutil.Cause(err)
	}
	return newKernelConn(c.(*net.TCPConn), cfg), nil
}

func (kernel) listen(ctx context.Context, network string, addr netip.AddrPort, q *acceptQueue) (source, error) {
	lc := net.ListenConfig{KeepAliveConfig: q.cfg.kernelKeepAlive(), KeepAlive: q.cfg.KeepAlive}
	ln, err := lc.Listen(ctx, network, addr.String())
	if err != nil {
		return nil, netutil.Cause(err)
	}
	return serveKernel(ln.(*net.TCPListener), q), nil
}

func (c *Config) kernelKeepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: c.KeepAlive >= 0, Idle: c.KeepAlive, Interval: c.KeepAlive}
}

type kernelSource struct {
	ln     *net.TCPListener
	closed atomic.Bool
}

func serveKernel(ln *net.TCPListener, q *acceptQueue) *kernelSource {
	s := &kernelSource{ln: ln}
	q.addFeeders(1)
	go s.serve(q)
	return s
}

func (s *kernelSource) Addr() netip.AddrPort { return netutil.AddrPort(s.ln.Addr()) }

func (s *kernelSource) Close() error {
	s.closed.Store(true)
	return netutil.Cause(s.ln.Close())
}

// serve passes on errors too, so Accept reports EMFILE as package net does,
// and its caller sets the pace of the next try.
func (s *kernelSource) serve(q *acceptQueue) {
	defer q.addFeeders(-1)
	for {
		switch tcp, err := s.ln.AcceptTCP(); {
		case err == nil:
			if q.adopted && q.cfg.KeepAlive != 0 { // The listener has settings of its own.
				_ = tcp.SetKeepAliveConfig(q.cfg.kernelKeepAlive()) // Package net ignores that error too.
			}
			if c := newKernelConn(tcp, &q.cfg); !q.offer(c) {
				reset(c)
				return
			}
		case s.closed.Load() || !q.offerError(netutil.Cause(err)):
			return
		}
	}
}
