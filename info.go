package fabricnet

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/listen"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// Info tells what carries a connection.
type Info struct {
	Provider string // as named in Config.Providers
	Device   string // the RDMA device that it is on now or was on last, where there is one
	Skipped  []Skip // why a dialer did not use the providers listed earlier
	Shared   bool   // whether its fabric endpoint may carry other connections too
}

// ListenerInfo tells which providers a listener serves.
type ListenerInfo struct {
	Providers []string // serving now
	Skipped   []Skip   // listed, but not serving
}

// A Skip names a listed provider that is not in use, and says why.
type Skip struct {
	Provider string
	Reason   string
}

// Info reports what carries the connection. It stays valid after Close.
func (c *Conn) Info() Info {
	if !c.ok() {
		return Info{}
	}
	return newInfo(c.t, *c.skipped)
}

func newInfo(c transport.Conn, skipped transport.Failures) Info {
	label := c.Label()
	return Info{Provider: label.Provider, Device: c.Device(), Skipped: skips(skipped), Shared: label.Shared}
}

func skips(failures transport.Failures) (list []Skip) {
	for _, f := range failures {
		list = append(list, Skip{f.Provider, f.Err.Error()})
	}
	return list
}

// InfoOf reports what carries c, and false if that is not a [Conn]. It sees
// through wrappers that have a NetConn method, as [crypto/tls.Conn] has.
func InfoOf(c net.Conn) (Info, bool) {
	conn, ok := unwrap(c)
	return conn.Info(), ok
}

// StatsOf is to [Conn.Stats] what [InfoOf] is to [Conn.Info].
func StatsOf(c net.Conn) (Stats, bool) {
	conn, ok := unwrap(c)
	return conn.Stats(), ok
}

func unwrap(c net.Conn) (*Conn, bool) {
	for {
		switch v := c.(type) {
		case *Conn:
			return v, true
		case interface{ NetConn() net.Conn }:
			c = v.NetConn()
		default:
			return nil, false
		}
	}
}

// A Lane is one of the two ways by which a connection's bytes can go.
type Lane string

const (
	// LaneFabric is the provider's own way, such as RDMA or shared memory.
	LaneFabric Lane = "fabric"
	// LaneSocket is kernel TCP. A connection on a fabric takes it while that is down or stands still.
	LaneSocket Lane = "socket"
)

func laneOf(onFabric bool) Lane {
	if onFabric {
		return LaneFabric
	}
	return LaneSocket
}

// ConnStatus describes an open connection at one moment.
type ConnStatus struct {
	Local, Remote netip.AddrPort
	Accepted      bool          // whether it came from a Listener, and not from a dial
	Age           time.Duration // since it connected
	Info          Info
	Lane          Lane // that carries its bytes now

	// On the provider kernel, the rest is what Linux says of the socket. Other
	// systems give the counts of bytes only.
	Stats  Stats
	Unsent int           // bytes that Write has taken and that are still queued here, which a fabric never has
	Idle   time.Duration // since data last came or went
	// RoundTrip is zero until it has been measured. On a fabric it is the time of
	// a recent answer from the peer's process, on the connection's endpoint.
	RoundTrip time.Duration
}

// Connections lists the process's connections that have not been closed, oldest
// first. On a fabric, those that wait for Accept are among them. Tools such as ss
// cannot see connections on a fabric; package debug shows this list as a web page.
func Connections() []ConnStatus {
	open := host.Default().Registry.Open()
	slices.SortFunc(open, func(a, b metrics.Entry) int { return a.Opened.Compare(b.Opened) })
	list := make([]ConnStatus, len(open))
	for i, entry := range open {
		label, status := entry.Conn.Label(), entry.Conn.Status()
		list[i] = ConnStatus{
			Local: netutil.AddrPort(label.Local), Remote: netutil.AddrPort(label.Remote),
			Accepted: entry.Accepted, Age: time.Since(entry.Opened), Info: newInfo(entry.Conn, entry.Skipped), Lane: laneOf(status.OnFabric),
			Stats: Stats(status.Stats), Unsent: status.Unsent, Idle: status.Idle, RoundTrip: status.RoundTrip,
		}
	}
	return list
}

func newListenerInfo(l *listen.Listener) ListenerInfo {
	serving, skipped := l.Status()
	return ListenerInfo{serving, skips(skipped)}
}

// ListenerStatus describes an open listener.
type ListenerStatus struct {
	Addr netip.AddrPort
	Info ListenerInfo
}

// Listeners lists the process's open listeners, in the order of their addresses.
func Listeners() []ListenerStatus {
	list := []ListenerStatus{}
	for _, l := range host.Default().Binder.Open() {
		list = append(list, ListenerStatus{netutil.AddrPort(l.Addr()), newListenerInfo(l)})
	}
	slices.SortFunc(list, func(a, b ListenerStatus) int { return a.Addr.Compare(b.Addr) })
	return list
}
