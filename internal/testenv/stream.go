package testenv

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/session"
	"github.com/fabricnet/fabricnet/internal/stream"
)

// A StreamConn is a bare stream as a net.Conn, for the tests that need an
// option or a provider which the API does not offer.
type StreamConn struct {
	*stream.Stream
	link *ep.Link
}

// Attach returns the function that gives a link its stream.
func Attach(cfg stream.Config) ep.Attach {
	cfg.Broke, cfg.LostFabric = func(error) {}, func(error) func() { return nil }
	return func(l *ep.Link) ep.Stream { return stream.New(l.Home(), l, cfg) }
}

// NewStreamConn wraps an established link that got its stream from Attach.
func NewStreamConn(l *ep.Link) StreamConn { return StreamConn{l.Stream().(*stream.Stream), l} }

// Fabric returns the provider under test, which must be libfabric's.
func Fabric(t testing.TB) *provider.Provider {
	t.Helper()
	p, ok := host.Default().Providers.Lookup(Provider(), "")
	if !ok {
		t.Skipf("does not apply to the provider %s", Provider())
	}
	if err := p.Check(t.Context()); err != nil {
		Missing(t, "%v", err)
	}
	return p
}

// DialStream connects on p until the test ends.
func DialStream(t testing.TB, p *provider.Provider, address string, cfg stream.Config) StreamConn {
	t.Helper()
	link, err := host.Default().Fabrics.Sessions.Dial(t.Context(), p, session.DialOptions{Remote: netip.MustParseAddrPort(address), Exclusive: Exclusive(), Attach: Attach(cfg)})
	if err != nil {
		t.Fatal(err)
	}
	c := NewStreamConn(link)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// LocalAddr implements net.Conn.
func (c StreamConn) LocalAddr() net.Addr {
	local, _ := c.link.Addrs()
	return net.TCPAddrFromAddrPort(local)
}

// RemoteAddr implements net.Conn.
func (c StreamConn) RemoteAddr() net.Addr {
	_, remote := c.link.Addrs()
	return net.TCPAddrFromAddrPort(remote)
}

// SetDeadline implements net.Conn.
func (c StreamConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}
