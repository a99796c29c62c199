//go:build linux && cgo && !nofabric

package session_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ep/shm"
	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/session"
	"github.com/fabricnet/fabricnet/internal/stream"
	"github.com/fabricnet/fabricnet/internal/testenv"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A meddler is a dialer's network, through which a test gets at its control sockets.
type meddler struct {
	control.OS
	sockets []control.Socket // The first is the outbound one.

	// These may be nil.
	onSecret    func([]byte)
	onConnected func(last bool) error
}

type meddled struct {
	control.Socket
	m *meddler
}

func (m *meddler) Bind(ip netip.Addr) (control.Socket, error) {
	s, err := m.OS.Bind(ip)
	m.sockets = append(m.sockets, s)
	return meddled{s, m}, err
}

func (s meddled) Connect(ctx context.Context, to netip.AddrPort) error {
	if err := s.Socket.Connect(ctx, to); err != nil || s.m.onConnected == nil {
		return err
	}
	return s.m.onConnected(s.Socket == s.m.sockets[len(s.m.sockets)-1])
}

func (s meddled) WriteNow(p []byte) (int, error) {
	if len(p) == wire.SecretLen && s.m.onSecret != nil {
		s.m.onSecret(p)
	}
	return s.Socket.WriteNow(p)
}

// dial connects an endpoint of its own.
func (m *meddler) dial(t *testing.T, ln net.Listener) (net.Conn, error) {
	link, err := session.NewSet(host.Default().Shards, shm.OS{}, m, host.Default().Registry.AnyOpen).Dial(t.Context(), testenv.Fabric(t), session.DialOptions{
		Remote: netip.MustParseAddrPort(ln.Addr().String()), Exclusive: true, Attach: testenv.Attach(stream.Config{}),
	})
	if err != nil {
		return nil, err
	}
	c := testenv.NewStreamConn(link)
	t.Cleanup(func() { _ = c.Close() })
	return c, nil
}

func TestDialWithTheWrongSecretNeverReachesAccept(t *testing.T) {
	for name, at := range map[string]int{"token": 0, "nonce": 8} {
		t.Run(name, func(t *testing.T) {
			ln := testenv.Listen(t)
			_, err := (&meddler{onSecret: func(b []byte) { b[at]++ }}).dial(t, ln)
			if name == "nonce" { // To the dialer, the listener is one that has not seen the sockets.
				require.ErrorAs(t, err, new(*ep.BarredError))
			} else {
				require.ErrorIs(t, err, syscall.ECONNREFUSED)
			}
			client, server := testenv.Dial(t, ln.Addr().String()), testenv.Accept(t, ln)
			require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
			requireEcho(t, client, server)
		})
	}
}

// The answer to the dialer's last socket is lost, so it does without sockets that the listener holds.
func TestDialThatGivesUpOnItsSocketsTooLateStillWorks(t *testing.T) {
	t.Setenv("FABRICNET_PROVIDERS", "sockets") // Its control sockets go to a further port.
	ln := testenv.Listen(t)
	client, err := (&meddler{onConnected: func(last bool) error {
		if !last {
			return nil
		}
		time.Sleep(50 * time.Millisecond)
		return context.DeadlineExceeded
	}}).dial(t, ln)
	require.NoError(t, err)
	server := testenv.Accept(t, ln)
	requireEcho(t, client, server)
	requireEcho(t, server, client)
}

func notice(kind wire.NoticeKind, count uint64, body []byte) []byte {
	head := wire.Notice{Kind: kind, Count: count, Body: body}.Head()
	return append(head[:], body...)
}

// asDue sends a message under every number that may be the next.
func asDue(body []byte) (b []byte) {
	for n := range uint64(100) {
		b = append(b, notice(wire.NoticeFrames, n, body)...)
	}
	return b
}

// stepOn returns the frame of a step.
func stepOn(link uint32, s wire.Step) []byte {
	b := make([]byte, wire.PrefixLen+wire.FrameHeaderLen)
	wire.PutPrefix(b, link, wire.FrameHeaderLen)
	s.Put(b[wire.PrefixLen:])
	return b
}

// Each case ends with a violation, so the error shows that all before it has been read.
func TestBadControlSocketCostsOnlyItsOwnConnections(t *testing.T) {
	if testenv.Fabric(t).SharedMemory {
		t.Skip("a shared ring keeps no control socket")
	}
	flood := bytes.Repeat(slices.Concat(
		notice(wire.NoticeSpill, 1<<63, nil), notice(wire.NoticeMark, 0, nil), notice(wire.NoticeAsleep, 0, nil), notice(wire.NoticeSent, 1<<63, nil),
		notice(wire.NoticeFrames, 0, nil), notice(wire.NoticeFrames, 1, []byte("a repeat is never parsed")),
		notice(wire.NoticeFrames, 0, stepOn(0, wire.Step{Kind: wire.StepLoan})),
	), 10_000)
	for says, b := range map[string][]byte{
		"a notice of kind 71":   []byte("GET / HTTP/1.1\r\n\r\n"),
		"with 16777215 bytes":   {byte(wire.NoticeFrames), 0xff, 0xff, 0xff, 11: 0},
		"stray bytes":           asDue([]byte{1}),
		"which it may not":      asDue(stepOn(1, wire.Step{Kind: wire.StepOpen})),
		"of a pool that had":    asDue(stepOn(0, wire.Step{Kind: wire.StepReturn, Value: 1 << 40})),
		"was due":               notice(wire.NoticeFrames, 1<<63, nil),
		"a notice of kind 255,": append(flood, notice(255, 0, nil)...),
	} {
		t.Run(says, func(t *testing.T) {
			ln, m := testenv.Listen(t), new(meddler)
			good, server := testenv.Dial(t, ln.Addr().String()), testenv.Accept(t, ln)
			bad, err := m.dial(t, ln)
			require.NoError(t, err)
			victim := testenv.Accept(t, ln)
			require.NoError(t, victim.SetDeadline(time.Now().Add(30*time.Second)))
			requireEcho(t, bad, victim)

			for len(b) > 0 {
				n, err := m.sockets[0].WriteNow(b)
				require.NoError(t, err)
				if b = b[n:]; len(b) > 0 {
					require.NoError(t, m.sockets[0].AwaitRoom())
				}
			}
			_, err = victim.Read(make([]byte, 1))
			require.ErrorIs(t, err, syscall.ECONNRESET)
			require.ErrorContains(t, err, says)
			_, err = bad.Read(make([]byte, 1))
			require.False(t, err == nil || errors.Is(err, io.EOF), "the other end got %v", err)
			requireEcho(t, good, server)
		})
	}
}

// A second attempt shows that the first has failed.
func TestMoveWithoutTheTicketsKeyIsRefusedAndCostsTheConnectionNothing(t *testing.T) {
	if testenv.Fabric(t).SharedMemory {
		t.Skip("a shared ring never moves")
	}
	var secrets atomic.Int32
	ln, m := testenv.Listen(t), &meddler{onSecret: func(secret []byte) {
		if secrets.Add(1) > 2 {
			secret[8] ^= byte(secrets.Load()-1) / 2 // Both sockets of an attempt agree.
		}
	}}
	client, err := m.dial(t, ln)
	require.NoError(t, err)
	server := testenv.Accept(t, ln)
	_, err = m.sockets[0].WriteNow(notice(wire.NoticeLost, 0, nil))
	require.NoError(t, err)
	require.Eventually(t, func() bool { return secrets.Load() > 4 }, 30*time.Second, time.Millisecond)
	requireEcho(t, client, server)
	requireEcho(t, server, client)
}
