package ep

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A side is a socket that does what RDM endpoints cannot: it finds a listener
// by its address, and carries a handshake. No payload travels on it.
//
// The first error sticks, and later calls do nothing.
type side struct {
	net.Conn
	local, remote netip.AddrPort
	process       uint64 // the peer's
	err           error
}

// maxRecord bounds an endpoint's name, or a reason.
const maxRecord = 4096

// dialSide connects to the listener at remote, and exchanges greetings.
func (p *Provider) dialSide(ctx context.Context, local, remote netip.AddrPort) (*side, error) {
	dial := dialTCP
	if p.local {
		dial = dialUnix
	}
	sc, err := dial(ctx, local, remote)
	if err != nil {
		return nil, err
	}
	defer sc.limit(ctx)()
	sc.write(greet(hello, 0).bytes())
	g, err := sc.answer()
	if err != nil {
		_ = sc.Close()
		return nil, err
	}
	sc.process = g.process
	return sc, nil
}

func dialTCP(ctx context.Context, local, remote netip.AddrPort) (*side, error) {
	d := net.Dialer{KeepAlive: -1, Timeout: HandshakeTimeout} // Streams do the keeping alive.
	if local.IsValid() {
		d.LocalAddr = net.TCPAddrFromAddrPort(local)
	}
	c, err := d.DialContext(ctx, "tcp", remote.String())
	if err != nil {
		return nil, withoutOp(err)
	}
	return tcpSide(c), nil
}

func tcpSide(c net.Conn) *side {
	return &side{Conn: c, local: addrPort(c.LocalAddr()), remote: addrPort(c.RemoteAddr())}
}

func addrPort(a net.Addr) netip.AddrPort {
	ap := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

func withoutOp(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// limit bounds the calls up to the returned one by ctx and HandshakeTimeout.
func (sc *side) limit(ctx context.Context) (done func()) {
	_ = sc.SetDeadline(time.Now().Add(HandshakeTimeout)) // The next call fails too.
	stop := context.AfterFunc(ctx, func() { _ = sc.SetDeadline(time.Unix(1, 0)) })
	return func() {
		if !stop() && sc.err == nil {
			sc.err = ctx.Err() // The deadline may yet be set, so the socket is spoilt.
		}
	}
}

func (sc *side) write(b []byte) {
	if sc.err == nil {
		_, sc.err = sc.Write(b)
	}
}

func (sc *side) read(n int) []byte {
	b := make([]byte, n)
	if sc.err == nil {
		_, sc.err = io.ReadFull(sc, b)
	}
	return b
}

func appendRecord(b, record []byte) []byte {
	record = record[:min(len(record), maxRecord)]
	return append(binary.LittleEndian.AppendUint16(b, uint16(len(record))), record...)
}

func (sc *side) record() []byte {
	n := int(binary.LittleEndian.Uint16(sc.read(2)))
	if n > maxRecord {
		n, sc.err = 0, syscall.EPROTO
	}
	return sc.read(n)
}

// failure explains sc.err to a dialer.
func (sc *side) failure() error {
	if errors.Is(sc.err, os.ErrDeadlineExceeded) {
		return errNoAnswer()
	}
	return errForeignAnswer()
}

var errSessionGone = errors.New("connect: the listener has ended the session with this process")

// answer reads the listener's verdict on the last request.
func (sc *side) answer() (greeting, error) {
	b := sc.read(greetingLen)
	if sc.err != nil {
		return greeting{}, sc.failure()
	}
	switch g, _ := parseGreeting(b); g.kind {
	case refusedSession:
		return g, errSessionGone
	case refusedPath:
		return g, unavailablef("the listener cannot use it with this process: %q", sc.record())
	}
	return judgeAnswer(b)
}

// A token names a session, and is the secret that lets a link join it.
type token [16]byte

// A request follows the greetings on a side connection.
type request struct {
	token   token
	link    uint32      // the link to add; 0 opens the session
	library ofi.Version // the dialer's
	// The connection's addresses, which a Unix socket does not have.
	dialer, listener netip.AddrPort
}

func (r request) bytes() []byte {
	b := binary.LittleEndian.AppendUint32(r.token[:], r.link)
	b = append(b, byte(r.library.Major), byte(r.library.Minor))
	return append(b, r.dialer.String()+" "+r.listener.String()...)
}

func parseRequest(b []byte) (r request, ok bool) {
	const fixed = len(token{}) + 6
	if len(b) < fixed {
		return r, false
	}
	r = request{token: token(b), link: binary.LittleEndian.Uint32(b[16:]), library: ofi.Version{Major: int(b[20]), Minor: int(b[21])}}
	dialer, listener, _ := bytes.Cut(b[fixed:], []byte(" "))
	ok = r.dialer.UnmarshalText(dialer) == nil && r.listener.UnmarshalText(listener) == nil
	return r, ok && r.dialer.IsValid() && r.listener.IsValid()
}

func (p *Provider) sendRequest(sc *side, t token, link uint32) {
	sc.write(appendRecord(nil, request{t, link, p.lib().Version(), sc.local, sc.remote}.bytes()))
}
