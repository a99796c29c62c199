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
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A Connector connects the endpoints of one host.
type Connector struct{ system System }

// NewConnector returns the connector of a host that runs on the system.
func NewConnector(system System) Connector { return Connector{system} }

// Dial connects an endpoint in one round trip, and returns its first link.
func (c Connector) Dial(ctx context.Context, p *provider.Provider, o ep.DialOptions) (link *ep.Link, err error) {
	if err := p.CheckHost(o.Remote.Addr(), syscall.ENETUNREACH); err != nil {
		return nil, err
	}
	local := o.Local // Unless it has a port, the listener picks one.
	if ip := local.Addr(); !ip.IsValid() || ip.IsUnspecified() {
		local = netip.AddrPortFrom(o.Remote.Addr(), local.Port())
	} else if !p.Set.IsLocal(ip) {
		return nil, os.NewSyscallError("bind", syscall.EADDRNOTAVAIL)
	}
	socket, err := findListener(c.system, local, o.Remote)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = socket.Close() // The error that matters is the first.
		}
	}()

	own, err := newPool(c.system, &o.Shards.Budget().Registered)
	if err != nil {
		return nil, explainSetup(err)
	}
	hello := append(o.Hello(0).Bytes(), wire.Request{Dialer: local, Listener: o.Remote}.Bytes()...)
	welcome, peersFile, err := greet(ctx, socket, hello, own.memory.file)
	if err != nil {
		own.close()
		return nil, err
	}
	lane, err := newLane(socket, own, peersFile)
	if err != nil {
		return nil, explainSetup(err)
	}
	lane.start(o.Shards, p, welcome, func(e *ep.Endpoint) { link = o.FirstLink(e, welcome, local, o.Remote) })
	return link, nil
}

// findListener tries the names of the listeners that would serve remote.
func findListener(system System, local, remote netip.AddrPort) (Socket, error) {
	from := ""
	if local.Port() != 0 { // The name keeps the host's other processes from making a connection with the same addresses.
		from = connectionName(local, remote)
	}
	var why error
	for _, ip := range servers(remote.Addr()) {
		socket, err := connect(system, from, socketName(ip, remote.Port()))
		if err == nil {
			return socket, nil
		}
		if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, errOtherUser) {
			why = err
		}
	}
	return nil, cmp.Or(why, errNoListener)
}

var errNoListener = fmt.Errorf("%w (no listener of this user's has shm on that port)", os.NewSyscallError("connect", syscall.ECONNREFUSED))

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
