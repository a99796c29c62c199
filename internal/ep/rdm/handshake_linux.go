package rdm

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A handshake is a TCP connection to the listener's port. It does what RDM endpoints cannot: it finds a listener
// by its address, and passes the endpoints' names. No payload travels on it.
//
// The first error sticks, and later calls do nothing.
type handshake struct {
	net.Conn
	local, remote netip.AddrPort
	peer          wire.Greeting   // its first
	ctx           context.Context // that limit was last given
	err           error
}

func newHandshake(c net.Conn) *handshake {
	return &handshake{Conn: c, local: netutil.AddrPort(c.LocalAddr()), remote: netutil.AddrPort(c.RemoteAddr())}
}

// dialHandshake connects to the listener.
func dialHandshake(ctx context.Context, o ep.DialOptions) (*handshake, error) {
	d := net.Dialer{KeepAlive: -1, Timeout: wire.HandshakeTimeout}
	if o.Local.IsValid() {
		d.LocalAddr = net.TCPAddrFromAddrPort(o.Local)
	}
	c, err := d.DialContext(netutil.Plain(ctx), "tcp", o.Remote.String())
	if err != nil {
		return nil, netutil.Cause(err)
	}
	return newHandshake(c), nil
}

// greet exchanges the first greetings.
func (hs *handshake) greet(ctx context.Context, hello wire.Greeting) (err error) {
	defer hs.limit(ctx)()
	hs.write(hello.Bytes())
	hs.peer, err = hs.answer()
	return err
}

// limit has ctx bound the calls up to the returned one, and gives the first of
// them [wire.HandshakeTimeout].
func (hs *handshake) limit(ctx context.Context) (done func()) {
	hs.ctx = ctx
	hs.allow(wire.HandshakeTimeout)
	stop := context.AfterFunc(ctx, hs.interrupt)
	return func() {
		if !stop() && hs.err == nil {
			hs.err = ctx.Err() // The deadline may yet be set, so the socket is spoilt.
		}
	}
}

// allow gives the next calls a time of their own. Each of a handshake's steps can
// take seconds in a process whose goroutines compute.
func (hs *handshake) allow(d time.Duration) {
	_ = hs.SetDeadline(time.Now().Add(d)) // The next call fails too.
	if hs.ctx.Err() != nil {
		hs.interrupt()
	}
}

func (hs *handshake) interrupt() { _ = hs.SetDeadline(time.Unix(1, 0)) }

func (hs *handshake) write(b []byte) {
	if hs.err == nil {
		_, hs.err = hs.Write(b)
	}
}

func (hs *handshake) read(n int) []byte {
	b := make([]byte, n)
	if hs.err == nil {
		var got int
		if got, hs.err = io.ReadFull(hs, b); got > 0 && got < n { // A server that is paused is waited for, and says nothing.
			hs.err = syscall.EPROTO
		}
	}
	return b
}

func (hs *handshake) record() []byte {
	n := int(binary.LittleEndian.Uint16(hs.read(2)))
	if n > wire.MaxRecord {
		n, hs.err = 0, syscall.EPROTO
	}
	return hs.read(n)
}

// failure explains hs.err to a dialer.
func (hs *handshake) failure() error {
	if errors.Is(hs.err, os.ErrDeadlineExceeded) {
		return wire.ErrNoAnswer
	}
	return wire.ErrForeignAnswer
}

// answer reads the listener's verdict on the last request.
func (hs *handshake) answer() (wire.Greeting, error) {
	b := hs.read(wire.GreetingLen)
	if hs.err != nil {
		return wire.Greeting{}, hs.failure()
	}
	if g, _ := wire.ParseGreeting(b); g.Kind == wire.RefusedPath {
		return g, provider.Unavailablef("the listener cannot use it with this process: %q", hs.record())
	}
	return wire.JudgeAnswer(b)
}

// request asks for an endpoint, and returns its name.
func (hs *handshake) request(ctx context.Context) (welcome wire.Greeting, name []byte, err error) {
	defer hs.limit(ctx)()
	hs.allow(openTimeout)
	hs.write(wire.AppendRecord(nil, wire.Request{Dialer: hs.local, Listener: hs.remote}.Bytes()))
	if welcome, err = hs.answer(); err != nil {
		return welcome, nil, err
	}
	if name = hs.record(); hs.err != nil {
		return welcome, nil, hs.failure()
	}
	return welcome, name, nil
}

// reply sends a listener's verdict, and returns the reason if it is a refusal.
func (hs *handshake) reply(verdict wire.Kind) error {
	hs.write(wire.Greet(verdict, 0).Bytes())
	if verdict == wire.Welcome {
		return nil
	}
	return wire.Refusal(verdict)
}
