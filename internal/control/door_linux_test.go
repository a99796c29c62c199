package control

import (
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/ofi/fd"
	"github.com/fabricnet/fabricnet/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 10 * time.Second

var loopback = netip.MustParseAddr("127.0.0.1")

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, time.Millisecond, what)
}

func within[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatal("nothing has come")
	}
	return v
}

func bind(t *testing.T) Socket {
	s, err := OS{}.Bind(loopback)
	require.NoError(t, err)
	require.NoError(t, s.SetReadDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func write(t *testing.T, s Socket, b []byte) {
	t.Helper()
	n, err := s.WriteNow(b)
	require.NoError(t, err)
	require.Len(t, b, n)
}

func requireReads(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(r, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func requireReset(t *testing.T, s Socket) {
	t.Helper()
	_, err := s.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

// A port is a TCP listener for plain clients, and its door.
type port struct {
	*Door
	ln        net.Listener
	expecting atomic.Bool
	givenBack chan net.Conn
}

func newPort(t *testing.T) *port {
	ln, err := OS{}.Listen("tcp", netip.AddrPortFrom(loopback, 0))
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	p := &port{ln: ln, givenBack: make(chan net.Conn, 2)}
	p.Door = NewDoor(OS{}, p.expecting.Store)
	p.Share(true)
	return p
}

func expect(t *testing.T, d *Door, sockets ...Socket) *Claim {
	var ports []uint16
	for _, s := range sockets {
		ports = append(ports, s.Port())
	}
	c := d.Expect(loopback, ports, loopback)
	t.Cleanup(c.Cancel)
	return c
}

func (p *port) connect(t *testing.T, s Socket) net.Conn {
	require.NoError(t, s.Connect(t.Context(), netutil.AddrPort(p.ln.Addr())))
	c, err := p.ln.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// enter connects a socket that the door must hold, and returns the listener's end.
func (p *port) enter(t *testing.T, s Socket) net.Conn {
	c := p.connect(t, s)
	require.True(t, p.Take(c, func(Suspicion) { p.givenBack <- c }))
	return c
}

func requireState(t *testing.T, c *Claim, want State) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, want, c.State()) }, patience, time.Millisecond)
}

func requireClosed(t *testing.T, c net.Conn) {
	t.Helper()
	eventually(t, "the socket has leaked", func() bool { return c.SetWriteDeadline(time.Time{}) != nil })
}

func secretOf(c *Claim) []byte { return wire.Secret{Token: c.Token(), Nonce: 42}.Bytes() }

func TestClaimedSocketsAreHeldAndVouchedFor(t *testing.T) {
	p, first, second := newPort(t), bind(t), bind(t)
	c := expect(t, p.Door, first, second)
	states := make(chan State, 4)
	c.Watch(func() { states <- c.State() })
	require.False(t, p.Take(p.connect(t, bind(t)), nil), "nobody has named that client")

	p.enter(t, second)
	require.True(t, p.expecting.Load())
	p.enter(t, first)
	require.Equal(t, Held, within(t, states))
	require.False(t, p.expecting.Load())

	write(t, second, append(secretOf(c), "second"...))
	write(t, first, append(secretOf(c), "first"...))
	require.Equal(t, Vouched, within(t, states))
	sockets, nonce := c.TakeSockets()
	c.Cancel()
	require.EqualValues(t, 42, nonce)
	requireReads(t, sockets[0], "first")
	requireReads(t, sockets[1], "second")
	require.Empty(t, p.givenBack)
}

func TestPlainClientWhosePortWasNamedIsGivenBackUntouched(t *testing.T) {
	for name, says := range map[string]string{
		"a request":     "GET / HTTP/1.1\r\nHost: example\r\n\r\n",
		"a byte":        "x",
		"a wrong token": string(wire.Secret{Token: 1}.Bytes()),
		"silence":       "",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, client := newPort(t), bind(t)
			c, began := expect(t, p.Door, client), time.Now()
			p.enter(t, client)
			write(t, client, []byte(says))
			server := within(t, p.givenBack)
			require.Equal(t, says == "", time.Since(began) >= BriefHold, "it was held for %v", time.Since(began))
			require.Equal(t, Failed, c.State())
			c.Cancel()

			write(t, client, []byte("more"))
			requireReads(t, server, says+"more")
			_, err := server.Write([]byte("reply"))
			require.NoError(t, err)
			require.NoError(t, server.Close())
			got, err := io.ReadAll(client)
			require.NoError(t, err, "the door has made Close a reset")
			require.Equal(t, "reply", string(got))
		})
	}
}

func TestFalseClaimsDoNotShutOutTheRightfulOne(t *testing.T) {
	p, s := newPort(t), bind(t)
	before, withdrawn, rightful, after := expect(t, p.Door, s), expect(t, p.Door, s), expect(t, p.Door, s), expect(t, p.Door, s, s)
	withdrawn.Cancel()
	p.forget(withdrawn)
	p.enter(t, s)
	requireState(t, rightful, Held)
	write(t, s, secretOf(rightful))
	requireState(t, rightful, Vouched)
	for _, c := range []*Claim{before, after} {
		requireState(t, c, Failed)
		c.Cancel()
	}
	sockets, _ := rightful.TakeSockets()
	write(t, s, []byte("still here"))
	requireReads(t, sockets[0], "still here")
	require.False(t, p.expecting.Load())
}

func TestSocketOfADialerThatGivesUpIsDropped(t *testing.T) {
	p, s := newPort(t), bind(t)
	c := expect(t, p.Door, s)
	held := p.enter(t, s)
	require.NoError(t, s.Close())
	requireClosed(t, held)
	require.Equal(t, Failed, c.State())
	require.Empty(t, p.givenBack)
}

func TestCancelLeaksNothing(t *testing.T) {
	t.Parallel()
	p := newPort(t)
	proven, pending, late := bind(t), bind(t), bind(t)
	half, early, unused := expect(t, p.Door, proven, pending), expect(t, p.Door, late), expect(t, p.Door, bind(t))
	held := []net.Conn{p.enter(t, proven), p.enter(t, pending)}
	requireState(t, half, Held)
	write(t, proven, secretOf(half))
	eventually(t, "the first socket was not proven", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return half.sockets[0] != nil
	})
	for _, c := range []*Claim{half, early, unused, unused} {
		c.Watch(func() { t.Error("a claim that was cancelled has changed") })
		c.Cancel()
	}
	require.False(t, p.expecting.Load())

	write(t, pending, secretOf(half))
	held = append(held, p.enter(t, late)) // It was on its way, and is no plain client.
	require.NoError(t, late.Close())
	for _, c := range held {
		requireClosed(t, c)
	}
	eventually(t, "a port is still claimed", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.claims) == 0 && p.waiting == 0
	})
	require.Empty(t, p.givenBack)
}

func TestOwnPortResetsAllButControlSockets(t *testing.T) {
	d := NewDoor(OS{}, func(bool) {})
	d.Cede("sockets")
	require.NoError(t, d.Listen("tcp", netutil.AddrPort(newPort(t).ln.Addr()), func() {}))
	defer d.Close()
	require.Zero(t, d.Terms().For("verbs"), "a port that was not dialed proves nothing")
	addr := netip.AddrPortFrom(loopback, d.Terms().Port)

	if stranger := bind(t); stranger.Connect(t.Context(), addr) == nil { // The reset may come that soon.
		requireReset(t, stranger)
	}
	wrong, right := bind(t), bind(t)
	expect(t, d, wrong)
	c := expect(t, d, right)
	for _, s := range []Socket{wrong, right} {
		require.NoError(t, s.Connect(t.Context(), addr))
		write(t, s, secretOf(c))
	}
	requireReset(t, wrong)
	requireState(t, c, Vouched)
}

// holdAt is enter for a listener that cannot have a client back.
func (p *port) holdAt(t *testing.T, s Socket) (fd.Hold, net.Conn) {
	c := p.connect(t, s)
	return p.Hold(netutil.AddrPort(c.RemoteAddr()), netutil.AddrPort(c.LocalAddr())), c
}

func TestHoldTakesASocketWithOrWithoutAKnock(t *testing.T) {
	for _, knock := range []string{"", string([]byte{wire.Knock})} {
		p, s := newPort(t), bind(t)
		c := expect(t, p.Door, s)
		c.token = c.token<<8 | wire.Knock // That must not be taken for one.
		stranger, _ := p.holdAt(t, bind(t))
		require.Nil(t, stranger)

		h, held := p.holdAt(t, s)
		requireState(t, c, Held)
		first := []byte(knock + string(secretOf(c)) + "notice")
		require.True(t, h.Wants(first[:fd.FirstBytes]))
		write(t, s, first)
		h.End(held)
		requireState(t, c, Vouched)
		sockets, _ := c.TakeSockets()
		requireReads(t, sockets[0], "notice")
	}
}

func TestHoldLeavesTheProviderItsOwnClient(t *testing.T) {
	p, s := newPort(t), bind(t)
	c := expect(t, p.Door, s)
	h, _ := p.holdAt(t, s)
	for _, first := range [][]byte{nil, {3, 0, 0, 0}, wire.Secret{Token: 1}.Bytes()} {
		require.False(t, h.Wants(first))
	}
	h.End(nil)
	requireState(t, c, Failed)
}
