package fabricnet

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/netutil"
)

// ConnStatus describes an open connection at one moment.
type ConnStatus struct {
	Local, Remote netip.AddrPort
	Accepted      bool          // whether it came from a Listener, and not from a dial
	Age           time.Duration // since it connected
	Info          Info

	// On the provider kernel, the rest is what Linux says of the socket. Other
	// systems give the counts of bytes only.
	Stats  Stats
	Unsent int           // bytes that Write has taken and that are still queued here
	Idle   time.Duration // since data last came or went
	// RoundTrip is zero until it has been measured. On a fabric it is the time of
	// a recent answer from the peer's process, on the connection's endpoint.
	RoundTrip time.Duration
}

// Connections lists the process's connections that have not been closed, oldest
// first. On a fabric, those that wait for Accept are among them. Tools such as ss
// cannot see connections on a fabric; package debug shows this list as a web page.
func Connections() []ConnStatus {
	open := openConnections()
	slices.SortFunc(open, func(a, b *connection) int { return a.opened.Compare(b.opened) })
	list := make([]ConnStatus, len(open))
	for i, c := range open {
		list[i] = ConnStatus{
			Local: netutil.AddrPort(c.local), Remote: netutil.AddrPort(c.remote),
			Accepted: c.accepted, Age: time.Since(c.opened), Info: c.copyInfo(),
		}
		c.t.status(&list[i])
	}
	return list
}

// connections has each *connection from its dial, or its arrival in a backlog, until Close.
var connections sync.Map

func (c *connection) list()   { connections.Store(c, nil) }
func (c *connection) unlist() { connections.Delete(c) }

func openConnections() (open []*connection) {
	for c := range connections.Range {
		open = append(open, c.(*connection))
	}
	return open
}
