package fabricnet

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/fabricnet/fabricnet/internal/netutil"
)

const kernelName = "kernel"

// kernel is the provider that uses Go's own TCP. It needs no libfabric, and
// talks to any TCP program.
type kernel struct{}

func (kernel) name() string                { return kernelName }
func (kernel) usesTCPPort() bool           { return true }
func (kernel) check(context.Context) error { return nil }

func (kernel) dial(ctx context.Context, cfg *Config, local, remote netip.AddrPort) (*Conn, error) {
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
	s := kernelSource{ln.(*net.TCPListener)}
	go s.serve(q)
	return s, nil
}

func (c *Config) kernelKeepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: c.KeepAlive >= 0, Idle: c.KeepAlive, Interval: c.KeepAlive}
}

type kernelSource struct{ ln *net.TCPListener }

func (s kernelSource) Addr() netip.AddrPort { return netutil.AddrPort(s.ln.Addr()) }
func (s kernelSource) Close() error         { return netutil.Cause(s.ln.Close()) }

// serve passes on errors too, so Accept reports EMFILE as package net does,
// and its caller sets the pace of the next try.
func (s kernelSource) serve(q *acceptQueue) {
	for {
		var c *Conn
		tcp, err := s.ln.AcceptTCP()
		if err == nil {
			c = newKernelConn(tcp, &q.cfg)
		}
		if !q.offer(c, netutil.Cause(err)) {
			if c != nil {
				reset(c)
			}
			return
		}
	}
}

// kernelConn counts a TCP connection's bytes.
type kernelConn struct {
	*net.TCPConn
	read, written atomic.Int64
}

// kernelRead and kernelWritten total the bytes of all kernel connections.
var kernelRead, kernelWritten atomic.Int64

func newKernelConn(c *net.TCPConn, cfg *Config) *Conn {
	// The sizes are advice, which the kernel also caps in silence.
	if cfg.ReadBuffer > 0 {
		_ = c.SetReadBuffer(cfg.ReadBuffer)
	}
	if cfg.WriteBuffer > 0 {
		_ = c.SetWriteBuffer(cfg.WriteBuffer)
	}
	return &Conn{
		t:      &kernelConn{TCPConn: c},
		local:  c.LocalAddr().(*net.TCPAddr),
		remote: c.RemoteAddr().(*net.TCPAddr),
		info:   Info{Provider: kernelName},
	}
}

func (c *kernelConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	c.read.Add(int64(n))
	kernelRead.Add(int64(n))
	return n, err
}

func (c *kernelConn) Write(p []byte) (int, error) {
	n, err := c.TCPConn.Write(p)
	c.written.Add(int64(n))
	kernelWritten.Add(int64(n))
	return n, err
}

func (c *kernelConn) stats() Stats {
	return Stats{BytesRead: c.read.Load(), BytesWritten: c.written.Load()}
}
