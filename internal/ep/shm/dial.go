package shm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A Connector connects the endpoints of one host.
type Connector struct{ system System }

// NewConnector returns the connector of a host that runs on the system.
func NewConnector(system System) Connector { return Connector{system} }

// Dial connects an endpoint, and returns its first link.
func (c Connector) Dial(ctx context.Context, p *provider.Provider, o ep.DialOptions) (*ep.Link, error) {
	if err := p.CheckHost(o.Remote.Addr(), syscall.ENETUNREACH); err != nil {
		return nil, err
	}
	d := dial{DialOptions: o, system: c.system, provider: p}
	if err := d.findListener(); err != nil {
		return nil, err
	}
	entry, err := d.newEntry()
	if err == nil {
		defer entry.Close()
		err = d.start(ctx, entry)
	}
	if err != nil {
		_ = d.socket.Close() // The error that matters is the first.
		return nil, err
	}
	return entry.Finish(ctx)
}

// A dial is the dialing end of a handshake.
type dial struct {
	ep.DialOptions
	system   System
	provider *provider.Provider

	socket Socket
	// stranger is set if the listener is another user's, or in another network namespace.
	stranger bool
}

// findListener tries the names of the listeners that would serve the address. It never waits.
func (d *dial) findListener() (err error) {
	if d.Local.IsValid() { // A bad local address is the first error, as on TCP.
		if err := d.findSource(); err != nil {
			return err
		}
	}
	from := ""
	if d.Local.Port() != 0 { // The name keeps the host's other processes from making a connection with the same addresses.
		from = connectionName(d.Local, d.Remote)
	}
	var names []string
	if path := d.provider.Set.SocketPath(d.Remote); path != "" && !d.provider.Set.IsLocal(d.Remote.Addr()) {
		names, d.stranger = []string{path}, true
	} else {
		for _, ip := range servers(d.Remote.Addr()) {
			names = append(names, socketName(ip, d.Remote.Port()))
		}
	}
	var why error
	for _, name := range names {
		switch d.socket, err = d.system.Dial(from, name); {
		case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOENT):
		case err != nil:
			why = err
		case d.socket.SameUser():
			return nil
		case d.BesideKernel:
			d.stranger = true
			return nil
		default:
			_ = d.socket.Close() // Nothing has been written.
		}
	}
	if why == nil && d.BesideKernel { // Most servers are plain ones.
		return provider.Unavailablef("no listener has shm on that port")
	}
	return cmp.Or(why, errNoListener)
}

var errNoListener = fmt.Errorf("%w (no listener of this user's has shm on that port)", os.NewSyscallError("connect", syscall.ECONNREFUSED))

// findSource gives the dial the address that it would have on TCP. Unless that has a port, the listener picks one.
func (d *dial) findSource() error {
	source, err := d.provider.Set.Source(d.Local.Addr(), d.Remote)
	d.Local = netip.AddrPortFrom(source, d.Local.Port())
	return netutil.Cause(err)
}

func (d *dial) newEntry() (*ep.Entry, error) {
	if err := d.findSource(); err != nil {
		return nil, err
	}
	return ep.NewEntry(&d.DialOptions, d.Local.Addr(), 1)
}

// start passes the rings. Unless it fails, a lane has taken over the socket.
func (d *dial) start(ctx context.Context, entry *ep.Entry) error {
	own, err := newPool(d.system, &d.Shards.Budget().Registered)
	if err != nil {
		return explainSetup(err)
	}
	hello := append(entry.Hello(0).Bytes(), wire.Request{Dialer: d.Local, Listener: d.Remote}.Bytes()...)
	d.Phase(ep.Asking)
	welcome, peersFile, err := greet(ctx, d.socket, hello, own.memory.file)
	if err == nil && d.stranger && welcome.Flags&wire.FlagProof == 0 {
		peersFile.Close()
		err = errors.New("it does not have the TCP port")
	}
	if err != nil {
		own.close()
		if d.stranger && d.BesideKernel && ctx.Err() == nil { // Nothing has vouched for its refusal either.
			return provider.Unavailablef("the listener is another user's or namespace's, and cannot be used: %v", err) //nolint:errorlint // The cause must not end the dial.
		}
		return err
	}
	lane, err := newLane(d.socket, own, peersFile)
	if err != nil {
		return explainSetup(err)
	}
	lane.start(d.Shards, d.provider, func(e *ep.Endpoint) { entry.Begin(e, welcome, d.Local, d.Remote) })
	return nil
}

// greet sends the hello with this end's file, and returns the listener's welcome and its file.
func greet(ctx context.Context, socket Socket, hello []byte, own File) (wire.Greeting, File, error) {
	if err := socket.Send(hello, own); err != nil && !errors.Is(err, syscall.EPIPE) { // A listener that has closed may have said why.
		return wire.Greeting{}, nil, explainSetup(err)
	}
	answer, file, err := receiveWithin(ctx, socket, wire.GreetingLen)
	if err != nil {
		return wire.Greeting{}, nil, err
	}
	welcome, err := wire.JudgeAnswer(answer)
	switch {
	case err == nil && file == nil:
		err = wire.ErrForeignAnswer
	case err != nil && file != nil:
		file.Close()
	}
	return welcome, file, err
}

// receiveWithin waits for the peer's part of a handshake, until ctx ends or its time is up. If the
// peer has gone, that part is empty. Unless it fails, it leaves the socket without a deadline.
func receiveWithin(ctx context.Context, socket Socket, size int) ([]byte, File, error) {
	socket.SetDeadline(time.Now().Add(wire.HandshakeTimeout))
	stop := context.AfterFunc(ctx, func() { socket.SetDeadline(time.Unix(1, 0)) })
	b := make([]byte, size)
	n, file, err := socket.Receive(b)
	switch {
	case !stop(): // The deadline may yet be set, so the socket is spoilt.
		if file != nil {
			file.Close()
		}
		return nil, nil, ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, nil, wire.ErrNoAnswer
	}
	socket.SetDeadline(time.Time{})
	return b[:n], file, err
}

// explainSetup has a dial go on to the next provider if this process may not make or pass a ring.
func explainSetup(err error) error {
	if ofi.IsShortage(err) {
		return err
	}
	return provider.Unavailablef("this process cannot share a memfd of %d MiB, so check its system call filter, ulimit -f and ulimit -l: %w", FileSize>>20, err)
}
